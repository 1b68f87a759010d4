#pragma once
#include "cuda_bf16.h"

using __nv_fp8_storage_t = unsigned char;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline model::Type tl_float8(__nv_fp8_interpretation_t kind) {
  return kind == __NV_E4M3 ? model::float8_e4m3fn : model::float8_e5m2;
}
inline __nv_fp8_storage_t __nv_cvt_float_to_fp8(float a, __nv_saturation_t limit, __nv_fp8_interpretation_t kind) {
  return model::encode(tl_float8(kind), a, limit == __NV_SATFINITE);
}
inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t a, __nv_fp8_interpretation_t kind) {
  return __half(model::decode(tl_float8(kind), &a));
}

template <__nv_fp8_interpretation_t kind> struct tl_cuda_float8 {
  __nv_fp8_storage_t __x;
  tl_cuda_float8() = default;
  explicit tl_cuda_float8(float a) : __x(__nv_cvt_float_to_fp8(a, __NV_SATFINITE, kind)) {}
  explicit operator float() const { return model::decode(tl_float8(kind), &__x); }
};
using __nv_fp8_e4m3 = tl_cuda_float8<__NV_E4M3>;
using __nv_fp8_e5m2 = tl_cuda_float8<__NV_E5M2>;
