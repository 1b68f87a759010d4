#include <fenv.h>
#include <math.h>

#include "sim.h"

namespace model {
namespace {

struct Format {
  int exponent_bits, fraction_bits, bias;
  u16 largest, nan;  // magnitudes; in the "fnuz" formats NaN takes the place of -0
  bool has_infinity;
  u16 sign() const { return 1 << (exponent_bits + fraction_bits); }
};

Format format_of(Type type) {
  switch (type) {
    case float16: return {5, 10, 15, 0x7bff, 0x7fff, true};
    case bfloat16: return {8, 7, 127, 0x7f7f, 0x7fff, true};
    case float8_e5m2: return {5, 2, 15, 0x7b, 0x7f, true};
    case float8_e4m3fn: return {4, 3, 7, 0x7e, 0x7f, false};
    case float8_e4m3fnuz: return {4, 3, 8, 0x7f, 0x80, false};
    default: return {5, 2, 16, 0x7f, 0x80, false};
  }
}

double power_of_two(int exponent) { return __builtin_bit_cast(double, u64(exponent + 1023) << 52); }

double decode_narrow(Format format, u16 bits) {
  int magnitude = bits & (format.sign() - 1), one = 1 << format.fraction_bits,
      exponent = magnitude >> format.fraction_bits;
  double value = (magnitude % one + (exponent ? one : 0)) *
                 power_of_two(std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (magnitude > format.largest) value = format.has_infinity && magnitude == format.largest + 1 ? INFINITY : NAN;
  if (bits == format.nan) return NAN;
  return bits & format.sign() ? -value : value;
}

template <class T> T read(const void* element) {
  T value;
  memcpy(&value, element, sizeof value);
  return value;
}

// In max and min a number beats NaN, and +0 is above -0.
double apply(Arithmetic operation, double a, double b) {
  switch (operation) {
    case Arithmetic::add: return a + b;
    case Arithmetic::sub: return a - b;
    case Arithmetic::max: return isnan(a) || b > a || (a == b && signbit(a)) ? b : a;
    case Arithmetic::min: return isnan(a) || b < a || (a == b && signbit(b)) ? b : a;
    default: return a * b;
  }
}

void combine_floats(Op op, Type type, void* element, const void* operand) {
  Arithmetic operation = op == Op::add ? Arithmetic::add : op == Op::max ? Arithmetic::max : Arithmetic::min;
  double result = apply(operation, decode(type, element), decode(type, operand));
  if (type == float64) *(double*)element = result;
  else if (type == float32) *(float*)element = result;
  else if (size_of(type) == 2) *(u16*)element = encode(type, result);
  else *(u8*)element = encode(type, result, true);
}

void combine_integers(Op op, Type type, void* element, const void* operand) {
  u64 a = 0, b = 0;
  memcpy(&a, element, size_of(type)), memcpy(&b, operand, size_of(type));
  u64 sign = type <= int64 ? 1ull << (8 * size_of(type) - 1) : 0;
  bool rises = (b ^ sign) > (a ^ sign);
  u64 result = op == Op::add              ? a + b
               : op == Op::and_           ? a & b
               : op == Op::or_            ? a | b
               : op == Op::xor_           ? a ^ b
               : rises == (op == Op::max) ? b
                                          : a;
  memcpy(element, &result, size_of(type));
}

}  // namespace

int size_of(Type type) {
  if (type <= uint64) return 1 << type % 4;
  return type == float64 ? 8 : type == float32 || type == tfloat32 ? 4 : type == float16 || type == bfloat16 ? 2 : 1;
}

double decode(Type type, const void* element) {
  switch (type) {
    case int8: return read<signed char>(element);
    case int16: return read<short>(element);
    case int32: return read<int>(element);
    case int64: return read<i64>(element);
    case uint8: return read<u8>(element);
    case uint16: return read<u16>(element);
    case uint32: return read<u32>(element);
    case uint64: return read<u64>(element);
    case float16: return decode_narrow(format_of(float16), read<u16>(element));
    case bfloat16: return __builtin_bit_cast(float, u32(read<u16>(element)) << 16);
    case tfloat32: return __builtin_bit_cast(float, read<u32>(element) & 0xffffe000);  // tensor cores ignore the rest
    case float32: return read<float>(element);
    case float64: return read<double>(element);
    default: return decode_narrow(format_of(type), read<u8>(element));
  }
}

u16 encode(Type type, double value, bool saturates) {
  Format format = format_of(type);
  if (isnan(value)) return format.nan;
  double size = std::min(fabs(value), 1e100);
  int exponent = std::max(int(__builtin_bit_cast(u64, size) >> 52) - 1023, 1 - format.bias);
  // The leading one of a normal number carries into the exponent's field, as does rounding up.
  int magnitude = ((exponent + format.bias - 1) << format.fraction_bits) +
                  llrint(size * power_of_two(format.fraction_bits - exponent));
  if (magnitude > format.largest) {
    if (!saturates && !format.has_infinity) return format.nan;
    magnitude = format.largest + !saturates;
  }
  if (!magnitude && format.nan == format.sign()) return 0;
  return magnitude | (signbit(value) ? format.sign() : 0);
}

u32 on_halves(Type type, Arithmetic operation, u32 a, u32 b, u32 c) {
  auto half = [&](int shift) {
    double x = widen(type, a >> shift), y = widen(type, b >> shift);
    return u32(encode(type, operation == Arithmetic::fma ? x * y + widen(type, c >> shift) : apply(operation, x, y)));
  };
  return half(0) | half(16) << 16;
}

float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

u16 encode_towards(Type type, Direction direction, double value) {
  const u16 near = encode(type, value);
  if (direction == Direction::rn) return near;
  const bool grows = direction == (value < 0 ? Direction::rd : Direction::ru);
  const double size = fabs(widen(type, near));
  return near + (grows && size < fabs(value)) - (!grows && size > fabs(value));
}

Rounding::Rounding(Direction direction) {
  const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  fesetround(modes[int(direction)]);
}
Rounding::~Rounding() { fesetround(FE_TONEAREST); }

void combine(Op op, Type type, void* elements, const void* operands, u32 size) {
  if (op == Op::store || op == Op::exchange || op == Op::cas) return (void)memcpy(elements, operands, size);
  for (u32 at = 0; at < size; at += size_of(type))
    (type <= uint64 ? combine_integers : combine_floats)(op, type, (u8*)elements + at, (const u8*)operands + at);
}

// Four columns at a time, which the compiler keeps in vector registers. Every instruction's n is a multiple of 4.
void multiply(const double* a, const double* b, double* out, int m, int n, int k) {
  for (int row = 0; row < m; ++row)
    for (int column = 0; column < n; column += 4) {
      double sums[4] = {};
      for (int step = 0; step < k; ++step)
#pragma GCC unroll 4
        for (int each = 0; each < 4; ++each) sums[each] += a[row * k + step] * b[step * n + column + each];
      memcpy(out + row * n + column, sums, sizeof sums);
    }
}

int popcount(u32 bits) { return __builtin_popcount(bits); }
int popcount(u64 bits) { return __builtin_popcountll(bits); }
int clz(u32 bits) { return bits ? __builtin_clz(bits) : 32; }
int clz(u64 bits) { return bits ? __builtin_clzll(bits) : 64; }
float rsqrt(float x) { return 1 / sqrt(double(x)); }
double rsqrt(double x) { return 1 / sqrt(x); }

int dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
  return sum;
}

}  // namespace model
