// What the CUDA models share.
#pragma once
#include <deque>

#include "sim.h"

#include "models.h"

namespace model {

constexpr int WARP = 32, WARPGROUP = 128;

// The driver keeps the first kilobyte of a block's shared window.
constexpr u32 SHARED_BASE = 1024;

// The swizzle modes exchange the 16-byte chunks of a `width`-byte row, by the bits of the address from 7 up.
inline u32 swizzled(u32 address, u32 width) { return width > 16 ? address ^ (address >> 3 & (width - 16)) : address; }

// Background work, in groups that are closed by a commit and waited for oldest first.
template <class Work> struct Groups {
  std::vector<Work> open;
  std::deque<std::vector<Work>> closed;

  void commit() { closed.push_back(std::move(open)), open.clear(); }
  template <class Visit> void each(Visit visit, size_t but_latest_groups) {
    for (size_t group = 0; group + but_latest_groups < closed.size(); ++group)
      for (Work& work : closed[group]) visit(work);
  }
  template <class Visit> void each(Visit visit) {
    each(visit, 0);
    for (Work& work : open) visit(work);
  }
  template <class Visit> void finish(Visit visit, size_t pending) {
    each(visit, pending);
    while (closed.size() > pending) closed.pop_front();
  }
};

// A box of a tensor, and its place in shared memory.
struct Box {
  TensorMap map;
  Corner corner;
  Span span;
};
void fill_box(Block& block, const Box& box);

// The box arrives in `block` once nothing else keeps the barrier's phase from ending.
void load_on_barrier(Block& block, const void* barrier, const Box& box, u32 task);

// Faults if the block has exited, or if it exits without having waited for this thread.
Block& reach_block(int rank, const char* what);

// The elements of mma's and wgmma's operand A that a lane holds, put into a row-major (rows, k) matrix.
void gather_a(const Product& product, int rows, int lane, const void* registers, double* matrix);
// Adds the elements of a row-major (rows, n) matrix to the accumulators that a lane holds.
void scatter_c(const Product& product, int rows, int lane, const double* matrix, void* registers, bool accumulates);

}  // namespace model
