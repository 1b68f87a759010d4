// Element types by their bits.
#pragma once
#include "device.h"

namespace model {

int size_of(Type type);
// Exact, except for 64-bit integers.
double decode(Type type, const void* element);
// The bits of the nearest 8-bit or 16-bit float, ties to even. Past its range: infinity, or if `saturates`, its
// largest.
u16 encode(Type type, double value, bool saturates = false);

// By CUDA's names: to the nearest, towards zero, down and up.
enum class Direction { rn, rz, rd, ru };
u16 encode_towards(Type type, Direction direction, double value);
// While it lives, the host's arithmetic rounds in this direction.
struct Rounding {
  explicit Rounding(Direction direction);
  ~Rounding();
};

inline double widen(Type type, u16 bits) { return decode(type, &bits); }

// Applies an atomic's `op` to each of the elements in `size` bytes.
void combine(Op op, Type type, void* elements, const void* operands, u32 size);

// One element of a matrix product's result, of int32 (which wraps), float32 or float64, gains `sum`.
inline void accumulate(Type type, void* elements, int index, double sum, bool keeps = true) {
  if (type == float32) ((float*)elements)[index] = keeps ? ((float*)elements)[index] + sum : sum;
  else if (type == float64) ((double*)elements)[index] = keeps ? ((double*)elements)[index] + sum : sum;
  else ((u32*)elements)[index] = (keeps ? ((u32*)elements)[index] : 0) + u32(i64(sum));
}
inline Type sum_type(Type operand) { return operand <= uint64 ? int32 : operand == float64 ? float64 : float32; }

// out = a @ b, for row-major a of (m, k) and b of (k, n).
void multiply(const double* a, const double* b, double* out, int m, int n, int k);

enum class Arithmetic { add, sub, mul, max, min, fma };
// An operation on both 16-bit floats of each word, rounded once.
u32 on_halves(Type type, Arithmetic operation, u32 a, u32 b, u32 c = 0);

// A subnormal becomes zero.
float flushed(float x);

}  // namespace model
