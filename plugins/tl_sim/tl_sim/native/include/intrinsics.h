// What CUDA and HIP predefine, for a program's own C++. Approximate functions are accurate here.
#pragma once
#include "../numbers.h"

#define __noinline__
#define __constant__
#define assert(condition) ((condition) ? (void)0 : model::fail("assert(" #condition ")"))
constexpr int warpSize = 32;

#define TL_VECTORS(name, T)                                                           \
  struct name##1 { T x; };                                                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                  \
  struct name##3 { T x, y, z; };                                                      \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };       \
  inline name##1 make_##name##1(T x) { return {x}; }                                  \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                          \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                  \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
TL_VECTORS(char, signed char) TL_VECTORS(uchar, unsigned char) TL_VECTORS(short, short)
TL_VECTORS(ushort, unsigned short) TL_VECTORS(int, int) TL_VECTORS(uint, unsigned) TL_VECTORS(longlong, long long)
TL_VECTORS(ulonglong, unsigned long long) TL_VECTORS(float, float) TL_VECTORS(double, double)
#undef TL_VECTORS

// All lanes must take part in these.
#define TL_SHUFFLE(name, mode)                                                  \
  template <class T> T name(unsigned, T value, int lane, int width = 32) {      \
    if (model::Shuffle::mode == model::Shuffle::index) lane &= width - 1;       \
    unsigned words[(sizeof value + 3) / 4] = {};                                \
    __builtin_memcpy(words, &value, sizeof value);                              \
    for (unsigned& word : words) word = model::shuffle(model::Shuffle::mode, width, word, lane); \
    __builtin_memcpy(&value, words, sizeof value);                              \
    return value;                                                               \
  }
TL_SHUFFLE(__shfl_sync, index) TL_SHUFFLE(__shfl_xor_sync, xor_) TL_SHUFFLE(__shfl_up_sync, up)
TL_SHUFFLE(__shfl_down_sync, down)
#undef TL_SHUFFLE
inline unsigned __ballot_sync(unsigned mask, bool condition) { return model::vote(32, condition) & mask; }
inline int __any_sync(unsigned mask, bool condition) { return __ballot_sync(mask, condition) != 0; }
inline int __all_sync(unsigned mask, bool condition) { return __ballot_sync(mask, !condition) == 0; }
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  unsigned alike = 0;
  for (int lane = 0; lane < 32; ++lane) alike |= unsigned(__shfl_sync(mask, value, lane) == value) << lane;
  return alike & mask;
}
inline void __syncthreads() { model::sync_threads(); }
inline void __syncwarp(unsigned = ~0u) { model::sync_warp(); }
inline void __trap() { model::fail("__trap()"); }

// The simulator does not watch accesses through these pointers, and no other thread runs during one.
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) {}
#define TL_LOAD(name) template <class T> T name(const T* from) { return *from; }
TL_LOAD(__ldg) TL_LOAD(__ldca) TL_LOAD(__ldcg) TL_LOAD(__ldcs) TL_LOAD(__ldcv) TL_LOAD(__ldlu)
#undef TL_LOAD
#define TL_STORE(name) template <class T, class V> void name(T* to, V value) { *to = value; }
TL_STORE(__stwb) TL_STORE(__stcg) TL_STORE(__stcs) TL_STORE(__stwt)
#undef TL_STORE
#define TL_ATOMIC(name, result) \
  template <class T, class V> T name(T* at, V given) { const T old = *at, value = given; *at = result; return old; }
TL_ATOMIC(atomicAdd, old + value) TL_ATOMIC(atomicSub, old - value) TL_ATOMIC(atomicExch, value)
TL_ATOMIC(atomicMin, value < old ? value : old) TL_ATOMIC(atomicMax, value > old ? value : old)
TL_ATOMIC(atomicAnd, old & value) TL_ATOMIC(atomicOr, old | value) TL_ATOMIC(atomicXor, old ^ value)
TL_ATOMIC(atomicInc, old >= value ? 0 : old + 1) TL_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef TL_ATOMIC
template <class T, class E, class V> T atomicCAS(T* at, E expected, V value) {
  return atomicExch(at, *at == T(expected) ? T(value) : *at);
}

extern "C" {
void* memcpy(void*, const void*, decltype(sizeof 0));
void* memset(void*, int, decltype(sizeof 0));
}
template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> T abs(T a) { return a <= 0 ? T(0) - a : a; }
template <class T> bool isnan(T a) { return a != a; }
template <class T> bool isinf(T a) { return __builtin_isinf(a); }
template <class T> bool isfinite(T a) { return __builtin_isfinite(a); }
inline float rsqrtf(float a) { return model::rsqrt(a); }
inline double rsqrt(double a) { return model::rsqrt(a); }
inline float __frsqrt_rn(float a) { return model::rsqrt(double(a)); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __powf(float a, float b) { return exp2f(b * log2f(a)); }
inline float __saturatef(float a) { return fminf(fmaxf(a, 0), 1); }
#define TL_APPROXIMATE(name) inline float __##name##f(float a) { return name##f(a); }
TL_APPROXIMATE(exp) TL_APPROXIMATE(exp10) TL_APPROXIMATE(log) TL_APPROXIMATE(log2) TL_APPROXIMATE(log10)
TL_APPROXIMATE(sin) TL_APPROXIMATE(cos) TL_APPROXIMATE(tan) TL_APPROXIMATE(tanh)
#undef TL_APPROXIMATE

// Kernels are compiled without optimisation, so an operation stays between the changes of mode.
#define TL_ROUNDED(T, name, mode, value, ...) \
  inline T name##_##mode(__VA_ARGS__) { model::Rounding scope(model::Direction::mode); return value; }
#define TL_ARITHMETIC(T, letter, suffix, mode)                                                             \
  TL_ROUNDED(T, __##letter##add, mode, a + b, T a, T b) TL_ROUNDED(T, __##letter##sub, mode, a - b, T a, T b) \
  TL_ROUNDED(T, __##letter##mul, mode, a * b, T a, T b) TL_ROUNDED(T, __##letter##div, mode, a / b, T a, T b) \
  TL_ROUNDED(T, __##letter##rcp, mode, 1 / a, T a) TL_ROUNDED(T, __##letter##sqrt, mode, sqrt##suffix(a), T a) \
  TL_ROUNDED(T, __fma##suffix, mode, fma##suffix(a, b, c), T a, T b, T c)
#define TL_INTEGER(name, T, low, high, mode)                                                           \
  TL_ROUNDED(float, __##name##2float, mode, a, T a)                                                    \
  TL_ROUNDED(T, __float2##name, mode, a != a ? 0 : a <= low ? low : a >= high ? high : (T)rintf(a), float a)
#define TL_MODE(mode)                                                                                  \
  TL_ARITHMETIC(float, f, f, mode) TL_ARITHMETIC(double, d, , mode)                                    \
  TL_ROUNDED(float, __fmaf_ieee, mode, fmaf(a, b, c), float a, float b, float c)                       \
  TL_ROUNDED(float, __double2float, mode, a, double a)                                                 \
  TL_INTEGER(int, int, -__INT_MAX__ - 1, __INT_MAX__, mode) TL_INTEGER(uint, unsigned, 0u, ~0u, mode)  \
  TL_INTEGER(ll, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__, mode)                           \
  TL_INTEGER(ull, unsigned long long, 0ull, ~0ull, mode)
TL_MODE(rn) TL_MODE(rz) TL_MODE(ru) TL_MODE(rd)
#undef TL_MODE
#undef TL_INTEGER
#undef TL_ARITHMETIC
#undef TL_ROUNDED

#define TL_SAME_BITS(a, A, b, B)                                       \
  inline B __##a##_as_##b(A x) { return __builtin_bit_cast(B, x); }    \
  inline A __##b##_as_##a(B x) { return __builtin_bit_cast(A, x); }
TL_SAME_BITS(float, float, int, int) TL_SAME_BITS(float, float, uint, unsigned)
TL_SAME_BITS(double, double, longlong, long long)

inline int __popc(unsigned a) { return model::popcount(a); }
inline int __popcll(unsigned long long a) { return model::popcount(a); }
inline int __clz(unsigned a) { return model::clz(a); }
inline int __clzll(unsigned long long a) { return model::clz(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline int __dp4a(int a, int b, int sum) { return model::dp4a(a, b, sum); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) { return (high * 0x100000000ull + low) << n % 32 >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return (high * 0x100000000ull + low) >> n % 32; }
inline unsigned __brev(unsigned a) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (a >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned word = 0;
  for (int at = 0; at < 4; ++at) word |= ((high * 0x100000000ull + low) >> 8 * (picks >> 4 * at & 7) & 0xff) << 8 * at;
  return word;
}

// On each of the two or four integers in a word.
#define TL_PACKED(name, T, value)                                                \
  inline unsigned __v##name(unsigned x, unsigned y) {                            \
    for (int at = 0; at < 4 / sizeof(T); ++at) {                                 \
      const T a = ((T*)&x)[at], b = ((T*)&y)[at];                                \
      ((T*)&x)[at] = value;                                                      \
    }                                                                            \
    return x;                                                                    \
  }
#define TL_ORDERED(suffix, T)                                                                    \
  TL_PACKED(max##suffix, T, max(a, b)) TL_PACKED(min##suffix, T, min(a, b))                      \
  TL_PACKED(cmpgt##suffix, T, -(a > b)) TL_PACKED(cmpge##suffix, T, -(a >= b))                   \
  TL_PACKED(cmplt##suffix, T, -(a < b)) TL_PACKED(cmple##suffix, T, -(a <= b))
#define TL_LANES(n, T)                                                                           \
  TL_PACKED(add##n, T, a + b) TL_PACKED(sub##n, T, a - b)                                        \
  TL_PACKED(cmpeq##n, T, -(a == b)) TL_PACKED(cmpne##n, T, -(a != b))                            \
  TL_ORDERED(s##n, signed T) TL_ORDERED(u##n, unsigned T)
TL_LANES(2, short) TL_LANES(4, char)
#undef TL_LANES
#undef TL_ORDERED
#undef TL_PACKED
