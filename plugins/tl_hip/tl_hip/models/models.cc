#include <math.h>

#include "sim.h"

#include "models.h"

namespace model {

constexpr int WAVE = 64;

// One block of m x m x k. A lane holds a run along k of one row of A and of one column of B. Of the result it holds
// part of one column: runs of four rows, or in float64 single rows, dealt out to the lanes that share that column.
void wave_mfma(int m, int k, Type a_type, Type b_type, void* c, const void* a, const void* b) {
  struct Offer {
    void* c;
    const void *a, *b;
  } mine{c, a, b};
  if (!meet(WAVE, "an MFMA", &mine, Attendance::complete)) return;

  static double left[32 * 32], right[32 * 32], sums[32 * 32];
  Group wave(WAVE);
  int sharers = WAVE / m, run = k / sharers, height = a_type == float64 ? 1 : 4;
  for (int line = 0; line < m; ++line)
    for (int step = 0; step < k; ++step) {
      const Offer& offer = wave.offer<Offer>(line + m * (step / run));
      left[line * k + step] = decode(a_type, (const u8*)offer.a + step % run * size_of(a_type));
      right[step * m + line] = decode(b_type, (const u8*)offer.b + step % run * size_of(b_type));
    }
  multiply(left, right, sums, m, m, k);
  for (int row = 0; row < m; ++row) {
    int first_lane = row / height % sharers * m, item = row / (height * sharers) * height + row % height;
    for (int column = 0; column < m; ++column)
      accumulate(sum_type(a_type), wave.offer<Offer>(first_lane + column).c, item, sums[row * m + column]);
  }
  dismiss(WAVE);
}

u16 cvt_f16_f32(float a) { return encode(float16, a); }
float cvt_f32_f16(u16 a) { return widen(float16, a); }

u32 pk_add_f16(u32 a, u32 b) { return on_halves(float16, Arithmetic::add, a, b); }
u32 pk_sub_f16(u32 a, u32 b) { return on_halves(float16, Arithmetic::sub, a, b); }
u32 pk_mul_f16(u32 a, u32 b) { return on_halves(float16, Arithmetic::mul, a, b); }
u32 pk_max_f16(u32 a, u32 b) { return on_halves(float16, Arithmetic::max, a, b); }
u32 pk_min_f16(u32 a, u32 b) { return on_halves(float16, Arithmetic::min, a, b); }
u32 pk_fma_f16(u32 a, u32 b, u32 c) { return on_halves(float16, Arithmetic::fma, a, b, c); }

// The transcendental unit is exact here, but like the hardware it flushes subnormals.
float exp_f32(float x) { return flushed(exp2f(flushed(x))); }
float log_f32(float x) { return log2f(flushed(x)); }
float rcp_f32(float x) { return flushed(1 / flushed(x)); }
float rsq_f32(float x) { return rsqrt(flushed(x)); }
float sqrt_f32(float x) { return sqrtf(flushed(x)); }

}  // namespace model
