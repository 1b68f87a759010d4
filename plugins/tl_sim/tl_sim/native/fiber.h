// A plain register switch between stacks.
#pragma once
#include "device.h"

// Saves the registers that a call must preserve, stores the stack pointer in `from`, and resumes `to`.
extern "C" __attribute__((visibility("hidden"))) void tl_sim_switch(void** from, void* to);

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .globl tl_sim_switch
  .hidden tl_sim_switch
tl_sim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .balign 4
  .globl tl_sim_switch
  .hidden tl_sim_switch
tl_sim_switch:
  stp x29, x30, [sp, -160]!
  stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]; stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]; ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  ldp x29, x30, [sp], 160
  ret
  .popsection
)");
constexpr int FRAME_WORDS = 20, RETURN_WORD = 1;
#else
#error "The simulator runs on x86-64 and AArch64 only."
#endif

// The stack pointer of a new fiber, which starts in `main` and never returns. `top` is aligned to 16 bytes.
inline void* new_fiber(void* top, void (*main)()) {
  void** frame = (void**)top - FRAME_WORDS;
  __builtin_memset(frame, 0, FRAME_WORDS * sizeof(void*));
  frame[RETURN_WORD] = (void*)main;
  return frame;
}
