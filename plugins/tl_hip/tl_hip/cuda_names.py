"""The most used names of CUDA's headers that HIP lacks, so that a plain prelude compiles for both."""

EMPTY_HEADERS = ("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h", "hip/hip_bf16.h")

_PAIRWISE = "".join(
    f"""\
__device__ inline bfloat16_t __h{name}(bfloat16_t a, bfloat16_t b) {{ return a {symbol} b; }}
__device__ inline __nv_bfloat162 __h{name}2(__nv_bfloat162 a, __nv_bfloat162 b) {{
  return {{a.x {symbol} b.x, a.y {symbol} b.y}};
}}
"""
    for name, symbol in {"add": "+", "sub": "-", "mul": "*"}.items()
)
_BFLOAT16 = f"""\
using __nv_bfloat16 = bfloat16_t;
using nv_bfloat16 = bfloat16_t;
using __hip_bfloat16 = bfloat16_t;
struct alignas(4) __nv_bfloat162 {{ bfloat16_t x, y; }};
using nv_bfloat162 = __nv_bfloat162;
using __hip_bfloat162 = __nv_bfloat162;
__device__ inline float __bfloat162float(bfloat16_t a) {{ return a; }}
__device__ inline bfloat16_t __float2bfloat16(float a) {{ return a; }}
__device__ inline bfloat16_t __float2bfloat16_rn(float a) {{ return a; }}
__device__ inline u16 __bfloat16_as_ushort(bfloat16_t a) {{ return a.raw(); }}
__device__ inline bfloat16_t __ushort_as_bfloat16(u16 a) {{ return bfloat16_t::bitcast(a); }}
__device__ inline __nv_bfloat162 __floats2bfloat162_rn(float a, float b) {{ return {{a, b}}; }}
__device__ inline __nv_bfloat162 __float22bfloat162_rn(float2 a) {{ return {{a.x, a.y}}; }}
__device__ inline float2 __bfloat1622float2(__nv_bfloat162 a) {{ return make_float2(a.x, a.y); }}
{_PAIRWISE}"""

DECLARATIONS = {
    r"(__|nv_)\w*bfloat16\w*": _BFLOAT16,
    "__nv_fp8_e4m3": "using __nv_fp8_e4m3 = fp8_e4_t;",
    "__nv_fp8_e5m2": "using __nv_fp8_e5m2 = fp8_e5_t;",
}
