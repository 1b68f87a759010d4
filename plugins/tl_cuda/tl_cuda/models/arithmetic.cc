// Conversions, 16-bit arithmetic and approximate functions. The approximations are exact here, but flush subnormals.
#include <math.h>

#include "hardware.h"

namespace model {
namespace {

u16 pack_float8(Type type, float high, float low) { return encode(type, high, true) << 8 | encode(type, low, true); }
u32 unpack_float8(Type type, u16 pair) { return cvt_rn_f16x2_f32(widen(type, pair >> 8), widen(type, pair & 0xff)); }

// The operands are volatile, so that the host's compiler keeps the operation between the changes of mode.
template <class T, class Operation> T rounded(Direction mode, Operation operation) {
  const Rounding scope(mode);
  const volatile T result = operation();
  return result;
}

u32 tf32(float a, u32 carry) { return a != a ? 0x7fffffff : (__builtin_bit_cast(u32, a) + carry) & ~0x1fffu; }

}  // namespace

#define TL_DIRECTED(name, mode, T)                                                                                 \
  T ieee_add_##name(volatile T a, volatile T b) { return rounded<T>(mode, [&] { return a + b; }); }                \
  T ieee_sub_##name(volatile T a, volatile T b) { return rounded<T>(mode, [&] { return a - b; }); }                \
  T ieee_mul_##name(volatile T a, volatile T b) { return rounded<T>(mode, [&] { return a * b; }); }                \
  T ieee_div_##name(volatile T a, volatile T b) { return rounded<T>(mode, [&] { return a / b; }); }                \
  T ieee_sqrt_##name(volatile T a) { return rounded<T>(mode, [&] { return sqrt(a); }); }                           \
  T ieee_fma_##name(volatile T a, volatile T b, volatile T c) { return rounded<T>(mode, [&] { return fma(a, b, c); }); }
#define TL_ROUNDING(name, mode)                                                        \
  TL_DIRECTED(name, mode, float) TL_DIRECTED(name, mode, double)                       \
  u16 cvt_##name##_f16_f32(float a) { return encode_towards(float16, mode, a); }       \
  u16 cvt_##name##_bf16_f32(float a) { return encode_towards(bfloat16, mode, a); }     \
  float cvt_##name##_f32_f64(volatile double a) { return rounded<float>(mode, [&] { return float(a); }); }
TL_ROUNDING(rz, Direction::rz)
TL_ROUNDING(rm, Direction::rd)
TL_ROUNDING(rp, Direction::ru)

u32 cvt_rna_tf32_f32(float a) { return tf32(a, 0x1000); }
u32 cvt_rn_tf32_f32(float a) { return tf32(a, 0xfff + (__builtin_bit_cast(u32, a) >> 13 & 1)); }
u32 cvt_rz_tf32_f32(float a) { return tf32(a, 0); }
float max_NaN_f32(float a, float b) { return a != a || b != b ? NAN : fmaxf(a, b); }
float min_NaN_f32(float a, float b) { return a != a || b != b ? NAN : fminf(a, b); }

#define TL_APPROXIMATE(name) \
  float approximate_##name(float a) { return name##f(a); }
TL_APPROXIMATE(exp) TL_APPROXIMATE(exp10) TL_APPROXIMATE(log) TL_APPROXIMATE(log2) TL_APPROXIMATE(log10)
TL_APPROXIMATE(sin) TL_APPROXIMATE(cos) TL_APPROXIMATE(tan)
float approximate_div(float a, float b) { return a / b; }
float approximate_pow(float a, float b) { return exp2f(b * log2f(a)); }

#define TL_BINARY(name, type, operation)                              \
  u16 name(u16 a, u16 b) { return on_halves(type, operation, a, b); } \
  u32 name##x2(u32 a, u32 b) { return on_halves(type, operation, a, b); }

#define TL_HALVES(name, type)                                                                                    \
  u16 cvt_rn_##name##_f32(float a) { return encode(type, a); }                                                   \
  u32 cvt_rn_##name##x2_f32(float high, float low) { return u32(encode(type, high)) << 16 | encode(type, low); } \
  float cvt_f32_##name(u16 a) { return widen(type, a); }                                                         \
  TL_BINARY(add_##name, type, Arithmetic::add)                                                                   \
  TL_BINARY(sub_##name, type, Arithmetic::sub)                                                                   \
  TL_BINARY(mul_##name, type, Arithmetic::mul)                                                                   \
  TL_BINARY(max_##name, type, Arithmetic::max)                                                                   \
  TL_BINARY(min_##name, type, Arithmetic::min)                                                                   \
  u16 fma_rn_##name(u16 a, u16 b, u16 c) { return on_halves(type, Arithmetic::fma, a, b, c); }                   \
  u32 fma_rn_##name##x2(u32 a, u32 b, u32 c) { return on_halves(type, Arithmetic::fma, a, b, c); }
TL_HALVES(f16, float16)
TL_HALVES(bf16, bfloat16)

u16 cvt_rn_satfinite_e4m3x2_f32(float high, float low) { return pack_float8(float8_e4m3fn, high, low); }
u16 cvt_rn_satfinite_e5m2x2_f32(float high, float low) { return pack_float8(float8_e5m2, high, low); }
u32 cvt_rn_f16x2_e4m3x2(u16 pair) { return unpack_float8(float8_e4m3fn, pair); }
u32 cvt_rn_f16x2_e5m2x2(u16 pair) { return unpack_float8(float8_e5m2, pair); }

// A conversion to an integer clamps to the range of the result, and NaN gives 0.
float cvt_rn_f32_s32(int a) { return float(a); }
int cvt_rzi_s32_f32(float a) { return a != a ? 0 : int(fmin(fmax(a, -2147483648.0), 2147483647.0)); }
u32 cvt_rzi_u32_f32(float a) { return a != a ? 0 : u32(fmin(fmax(a, 0.0), 4294967295.0)); }

float ex2_approx_ftz_f32(float x) { return flushed(exp2f(flushed(x))); }
float lg2_approx_ftz_f32(float x) { return log2f(flushed(x)); }
float rcp_approx_ftz_f32(float x) { return flushed(1 / flushed(x)); }
float rsqrt_approx_ftz_f32(float x) { return rsqrt(flushed(x)); }
float sqrt_approx_ftz_f32(float x) { return sqrtf(flushed(x)); }
float sin_approx_ftz_f32(float x) { return sinf(flushed(x)); }
float cos_approx_ftz_f32(float x) { return cosf(flushed(x)); }
float tanh_approx_f32(float x) { return tanhf(x); }

}  // namespace model
