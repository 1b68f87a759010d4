#pragma once
#include "halves.h"

TL_HALVES(__half, __half2, half, float16)
using half = __half;
using half2 = __half2;
