// The types and functions that cuda_fp16.h and cuda_bf16.h share.
#pragma once

#define TL_HALF_OPERATOR(H, H2, symbol, name)                                                \
  inline H __h##name(H a, H b) { return double(float(a)) symbol float(b); }                  \
  inline H __h##name##_rn(H a, H b) { return __h##name(a, b); }                              \
  inline H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }  \
  inline H operator symbol(H a, H b) { return __h##name(a, b); }                             \
  inline H2 operator symbol(H2 a, H2 b) { return __h##name##2(a, b); }                       \
  inline H& operator symbol##=(H& a, H b) { return a = a symbol b; }                         \
  inline H2& operator symbol##=(H2& a, H2 b) { return a = a symbol b; }
#define TL_HALF_TEST(H, symbol, name)                                    \
  inline bool __h##name(H a, H b) { return float(a) symbol float(b); }   \
  inline bool operator symbol(H a, H b) { return __h##name(a, b); }
#define TL_HALF_UNARY(H, H2, name, paired, value) \
  inline H name(H a) { return value; }            \
  inline H2 paired(H2 a) { return {name(a.x), name(a.y)}; }
#define TL_HALF_MATH(H, H2, name) TL_HALF_UNARY(H, H2, h##name, h2##name, name##f(a))
#define TL_HALF_CHOICE(H, H2, name)                           \
  inline H __h##name(H a, H b) { return f##name##f(a, b); }   \
  inline H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }
#define TL_HALF_ROUNDED(H, word, type, mode)                                                               \
  inline H __float2##word##_##mode(float a) {                                                              \
    return __ushort_as_##word(model::encode_towards(model::type, model::Direction::mode, a));              \
  }                                                                                                        \
  inline H __int2##word##_##mode(int a) {                                                                  \
    return __ushort_as_##word(model::encode_towards(model::type, model::Direction::mode, a));              \
  }                                                                                                        \
  inline int __##word##2int_##mode(H a) { return __float2int_##mode(a); }

// `word` is how the names of functions spell the type.
#define TL_HALVES(H, H2, word, type)                                                                       \
  struct H##_raw { unsigned short x; };                                                                    \
  struct H {                                                                                               \
    unsigned short __x;                                                                                    \
    H() = default;                                                                                         \
    H(H##_raw raw) : __x(raw.x) {}                                                                         \
    H(double a) : __x(model::encode_towards(model::type, model::Direction::rn, a)) {}                      \
    operator float() const { return model::decode(model::type, &__x); }                                    \
    operator H##_raw() const { return {__x}; }                                                             \
  };                                                                                                       \
  struct alignas(4) H2 {                                                                                   \
    H x, y;                                                                                                \
    H2() = default;                                                                                        \
    H2(H x, H y) : x(x), y(y) {}                                                                           \
  };                                                                                                       \
  TL_SAME_BITS(word, H, short, short) TL_SAME_BITS(word, H, ushort, unsigned short)                        \
  TL_HALF_ROUNDED(H, word, type, rn) TL_HALF_ROUNDED(H, word, type, rz)                                    \
  TL_HALF_ROUNDED(H, word, type, ru) TL_HALF_ROUNDED(H, word, type, rd)                                    \
  inline H __float2##word(float a) { return a; }                                                           \
  inline H __double2##word(double a) { return a; }                                                         \
  inline float __##word##2float(H a) { return a; }                                                         \
  inline H2 make_##word##2(H a, H b) { return {a, b}; }                                                    \
  inline H2 __halves2##word##2(H a, H b) { return {a, b}; }                                                \
  inline H2 __##word##2##word##2(H a) { return {a, a}; }                                                   \
  inline H2 __float2##word##2_rn(float a) { return {a, a}; }                                               \
  inline H2 __floats2##word##2_rn(float a, float b) { return {a, b}; }                                     \
  inline H2 __float22##word##2_rn(float2 a) { return {a.x, a.y}; }                                         \
  inline float2 __##word##22float2(H2 a) { return {a.x, a.y}; }                                            \
  inline H __low2##word(H2 a) { return a.x; }                                                              \
  inline H __high2##word(H2 a) { return a.y; }                                                             \
  inline float __low2float(H2 a) { return a.x; }                                                           \
  inline float __high2float(H2 a) { return a.y; }                                                          \
  TL_HALF_OPERATOR(H, H2, +, add) TL_HALF_OPERATOR(H, H2, -, sub)                                          \
  TL_HALF_OPERATOR(H, H2, *, mul) TL_HALF_OPERATOR(H, H2, /, div)                                          \
  TL_HALF_TEST(H, ==, eq) TL_HALF_TEST(H, !=, ne) TL_HALF_TEST(H, <, lt) TL_HALF_TEST(H, <=, le)           \
  TL_HALF_TEST(H, >, gt) TL_HALF_TEST(H, >=, ge) TL_HALF_CHOICE(H, H2, max) TL_HALF_CHOICE(H, H2, min)     \
  TL_HALF_UNARY(H, H2, __hneg, __hneg2, -float(a)) TL_HALF_UNARY(H, H2, __habs, __habs2, fabsf(a))         \
  TL_HALF_UNARY(H, H2, hrcp, h2rcp, 1 / float(a))                                                          \
  TL_HALF_MATH(H, H2, exp) TL_HALF_MATH(H, H2, exp2) TL_HALF_MATH(H, H2, log) TL_HALF_MATH(H, H2, log2)    \
  TL_HALF_MATH(H, H2, sqrt) TL_HALF_MATH(H, H2, rsqrt) TL_HALF_MATH(H, H2, sin) TL_HALF_MATH(H, H2, cos)   \
  TL_HALF_MATH(H, H2, floor) TL_HALF_MATH(H, H2, ceil) TL_HALF_MATH(H, H2, trunc) TL_HALF_MATH(H, H2, rint) \
  inline H operator-(H a) { return __hneg(a); }                                                            \
  inline bool __hisnan(H a) { return a != a; }                                                             \
  inline H __hfma(H a, H b, H c) { return double(float(a)) * float(b) + float(c); }                        \
  inline H2 __hfma2(H2 a, H2 b, H2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }
