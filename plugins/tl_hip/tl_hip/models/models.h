// Host models of the CDNA2 and CDNA3 instructions that emitted source uses. None has been compared with hardware.
// MFMA's lanes and registers were checked against the source of AMD's matrix instruction calculator. The rest is
// written from general knowledge of the instructions, and has not been checked against AMD's ISA manuals.
// tl-sim puts this after its own device.h in every kernel, and builds the .cc files here into its library.
#pragma once

namespace model {

void wave_mfma(int m, int k, Type a_type, Type b_type, void* c, const void* a, const void* b);
template <int m, int k, Type a_type, Type b_type> void mfma(void* c, const void* a, const void* b) {
  wave_mfma(m, k, a_type, b_type, c, a, b);
}

inline void nap() {}

u16 cvt_f16_f32(float a);
float cvt_f32_f16(u16 a);
u32 pk_add_f16(u32, u32), pk_sub_f16(u32, u32), pk_mul_f16(u32, u32), pk_max_f16(u32, u32), pk_min_f16(u32, u32),
    pk_fma_f16(u32, u32, u32);
float exp_f32(float), log_f32(float), rcp_f32(float), rsq_f32(float), sqrt_f32(float);

}  // namespace model
