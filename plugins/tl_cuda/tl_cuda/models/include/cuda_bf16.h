#pragma once
#include "cuda_fp16.h"

TL_HALVES(__nv_bfloat16, __nv_bfloat162, bfloat16, bfloat16)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
