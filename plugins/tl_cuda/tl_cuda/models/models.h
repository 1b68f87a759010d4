// Host models of the PTX instructions that emitted source uses, written from the PTX ISA manual.
// tl-sim puts this after its own device.h in every kernel, and builds the .cc files here into its library.
#pragma once

namespace model {

constexpr Type ptx_f16 = float16, ptx_bf16 = bfloat16, ptx_tf32 = tfloat32, ptx_f64 = float64, ptx_s8 = int8,
               ptx_u8 = uint8, ptx_e4m3 = float8_e4m3fn, ptx_e5m2 = float8_e5m2;

// matrices.cc

struct Product {
  int m, n, k;
  Type a, b;
  bool negated = false;
};
void move_matrices(int count, bool transposed, bool stores, const void* registers, const void* row);
void warp_mma(const Product& product, void* c, const void* a, const void* b);

template <int count, bool transposed> void ldmatrix(void* registers, const void* row) {
  move_matrices(count, transposed, false, registers, row);
}
template <int count, bool transposed> void stmatrix(const void* registers, const void* row) {
  move_matrices(count, transposed, true, registers, row);
}
template <int m, int n, int k, Type a_type, Type b_type> void mma(void* c, const void* a, const void* b) {
  warp_mma({m, n, k, a_type, b_type}, c, a, b);
}

// wgmma.cc

struct Operand {
  const void* registers = nullptr;
  u64 descriptor = 0;
  Operand(const void* registers) : registers(registers) {}
  Operand(u64 descriptor) : descriptor(descriptor) {}
};
void start_wgmma(const Product& product, bool a_transposed, bool b_transposed, void* c, Operand a, u64 b,
                 bool accumulates);
void await_wgmma(int pending);
void trade_registers(int count, bool grows);

template <int n, int k, Type a_type, Type b_type, bool a_in_registers, bool a_transposed, bool b_transposed,
          bool negated = false>
void wgmma(void* c, Operand a, u64 b, bool accumulates) {
  start_wgmma({64, n, k, a_type, b_type, negated}, a_transposed, b_transposed, c, a, b, accumulates);
}
void mma_begin();
void mma_commit();
template <int pending> void mma_wait() { await_wgmma(pending); }
template <int count, bool grows> void set_registers() { trade_registers(count, grows); }

// barriers.cc

u32 shared_address(const void* pointer);
inline u64 join_words(u32 low, u32 high) { return (u64)high << 32 | low; }
void proxy_fence();
void named_sync(int number, int threads);
bool named_any(int number, int threads, bool condition);
void named_arrive(int number, int threads);
void sync_cluster();
void arrive_at_cluster(bool releases);
template <bool releases> void cluster_arrive() { arrive_at_cluster(releases); }
void cluster_wait();
void store_in_block(const void* to, const void* value, u32 size, int block);
template <class T> void remote_store(const void* to, T value, int block) {
  store_in_block(to, &value, sizeof value, block);
}
void barrier_init(const void* barrier, int arrivals);
inline void barrier_publish() {}
void barrier_arrive(const void* barrier);
void barrier_arrive_remote(const void* barrier, int block);
void barrier_wait(const void* barrier, int parity);
void expect_bytes(const void* barrier, int bytes);
template <bool arrives> void barrier_expect(const void* barrier, int bytes) {
  expect_bytes(barrier, bytes);
  if (arrives) barrier_arrive(barrier);
}

// copies.cc

void start_copy(u32 size, const void* shared, const void* global, bool valid);
void await_copies(int pending);
void async_commit();
void async_hold(const void* barrier);
template <int size> void async_copy(const void* shared, const void* global, bool valid) {
  start_copy(size, shared, global, valid);
}
template <int pending> void async_wait() { await_copies(pending); }

struct Corner {
  int rank, at[5];
};
void start_load(u32 multicast, const void* shared, const void* barrier, const void* map, const Corner& corner);
void start_store(Op op, const void* shared, const void* map, const Corner& corner);
void await_stores(int pending, bool reads_only);
template <u32 multicast, class... At>
void bulk_load(const void* shared, const void* barrier, const void* map, At... at) {
  start_load(multicast, shared, barrier, map, {sizeof...(at), {int(at)...}});
}
template <Op op, class... At> void bulk_store(const void* shared, const void* map, At... at) {
  start_store(op, shared, map, {sizeof...(at), {int(at)...}});
}
void bulk_commit();
template <int pending, bool reads_only> void bulk_wait() { await_stores(pending, reads_only); }

// arithmetic.cc: PTX mnemonics, with "_" for "."

#define TL_HALVES(type)                                                                                             \
  u16 cvt_rn_##type##_f32(float a);                                                                                 \
  u32 cvt_rn_##type##x2_f32(float high, float low);                                                                 \
  float cvt_f32_##type(u16 a);                                                                                      \
  u16 add_##type(u16, u16), sub_##type(u16, u16), mul_##type(u16, u16), max_##type(u16, u16), min_##type(u16, u16), \
      fma_rn_##type(u16, u16, u16);                                                                                 \
  u32 add_##type##x2(u32, u32), sub_##type##x2(u32, u32), mul_##type##x2(u32, u32), max_##type##x2(u32, u32),       \
      min_##type##x2(u32, u32), fma_rn_##type##x2(u32, u32, u32);
TL_HALVES(f16)
TL_HALVES(bf16)
#undef TL_HALVES
u16 cvt_rn_satfinite_e4m3x2_f32(float high, float low), cvt_rn_satfinite_e5m2x2_f32(float high, float low);
inline int unchanged(int a) { return a; }
template <class T> T ieee_add(T a, T b) { return a + b; }
template <class T> T ieee_sub(T a, T b) { return a - b; }
template <class T> T ieee_mul(T a, T b) { return a * b; }
template <class T> T ieee_div(T a, T b) { return a / b; }
template <class T> T ieee_sqrt(T a) { return __builtin_sqrt(a); }
#define TL_DIRECTED(mode, T)                                                                           \
  T ieee_add_##mode(T, T), ieee_sub_##mode(T, T), ieee_mul_##mode(T, T), ieee_div_##mode(T, T), \
      ieee_sqrt_##mode(T), ieee_fma_##mode(T, T, T);
#define TL_ROUNDING(mode)                                                  \
  TL_DIRECTED(mode, float) TL_DIRECTED(mode, double)                       \
  u16 cvt_##mode##_f16_f32(float a), cvt_##mode##_bf16_f32(float a);       \
  float cvt_##mode##_f32_f64(double a);
TL_ROUNDING(rz) TL_ROUNDING(rm) TL_ROUNDING(rp)
#undef TL_ROUNDING
#undef TL_DIRECTED
u32 cvt_rna_tf32_f32(float a), cvt_rn_tf32_f32(float a), cvt_rz_tf32_f32(float a);
float max_NaN_f32(float a, float b), min_NaN_f32(float a, float b);
float approximate_exp(float), approximate_exp10(float), approximate_log(float), approximate_log2(float),
    approximate_log10(float), approximate_sin(float), approximate_cos(float), approximate_tan(float),
    approximate_div(float, float), approximate_pow(float, float);
float cvt_rn_f32_s32(int a);
int cvt_rzi_s32_f32(float a);
u32 cvt_rzi_u32_f32(float a);
u32 cvt_rn_f16x2_e4m3x2(u16 pair), cvt_rn_f16x2_e5m2x2(u16 pair);
float ex2_approx_ftz_f32(float), lg2_approx_ftz_f32(float), rcp_approx_ftz_f32(float), rsqrt_approx_ftz_f32(float),
    sqrt_approx_ftz_f32(float), sin_approx_ftz_f32(float), cos_approx_ftz_f32(float), tanh_approx_f32(float);

}  // namespace model
