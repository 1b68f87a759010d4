// The warp-wide matrix instructions: ldmatrix, stmatrix and mma.sync.
#include "hardware.h"

namespace model {
namespace {

// The manual's names for the two parts of a lane's number.
int group_id(int lane) { return lane >> 2; }
int thread_in_group(int lane) { return lane % 4; }

int per_register(Type type) { return std::max(4 / size_of(type), 1); }

}  // namespace

void move_matrices(int count, bool transposed, bool stores, const void* registers, const void* row) {
  struct Offer {
    u16* registers;
    Span row;
  } mine{(u16*)registers};
  const char* what = stores ? "stmatrix" : "ldmatrix";
  if (int(self->index % WARP) < 8 * count) mine.row = shared_span(row, 16, 16, what);
  if (!meet(WARP, what, &mine, Attendance::complete)) return;

  // Every lane may get or give part of any row, so the lanes act as one.
  Group warp(WARP);
  Block& block = *self->block;
  order(warp);
  Access access{stores ? Use::write : Use::read, what};
  for (int matrix = 0; matrix < count; ++matrix)
    for (int line = 0; line < 8; ++line) {
      u16* held[8];
      for (int column = 0; column < 8; ++column) {
        int r = transposed ? column : line, c = transposed ? line : column;
        held[column] = warp.offer<Offer>(4 * r + c / 2).registers + 2 * matrix + c % 2;
      }
      Span span = warp.offer<Offer>(8 * matrix + line).row;
      u16 values[8], *shared = (u16*)(block.shared + span.offset);
      for (int column = 0; column < 8; ++column) values[column] = stores ? *held[column] : shared[column];
      access.value = stores ? values : nullptr;
      touch(block, span, access);
      for (int column = 0; column < 8; ++column) (stores ? shared[column] : *held[column]) = values[column];
    }
  order(warp);
  dismiss(WARP);
}

void gather_a(const Product& product, int rows, int lane, const void* registers, double* matrix) {
  int packed = per_register(product.a), halves = rows / 8, size = size_of(product.a);
  for (int word = 0; word < rows * product.k / WARP / packed; ++word) {
    int row = group_id(lane) + word % halves * 8, column = (thread_in_group(lane) + word / halves * 4) * packed;
    for (int i = 0; i < packed; ++i)
      matrix[row * product.k + column + i] = decode(product.a, (const u8*)registers + (word * packed + i) * size);
  }
}

void scatter_c(const Product& product, int rows, int lane, const double* matrix, void* registers, bool accumulates) {
  Type type = sum_type(product.a);
  int index = 0;
  for (int column = thread_in_group(lane) * 2; column < product.n; column += 8)
    for (int row = group_id(lane); row < rows; row += 8)
      for (int i = 0; i < 2; ++i)
        accumulate(type, registers, index++, matrix[row * product.n + column + i], accumulates);
}

void warp_mma(const Product& product, void* c, const void* a, const void* b) {
  struct Offer {
    void* c;
    const void *a, *b;
  } mine{c, a, b};
  if (!meet(WARP, "mma", &mine, Attendance::complete)) return;

  static double left[16 * 32], right[32 * 8], sums[16 * 8];
  Group warp(WARP);
  int packed = per_register(product.b), size = size_of(product.b);
  for (int lane = 0; lane < WARP; ++lane) {
    const Offer& offer = warp.offer<Offer>(lane);
    gather_a(product, product.m, lane, offer.a, left);
    for (int word = 0; word < product.k / 4 / packed; ++word)
      for (int i = 0; i < packed; ++i) {
        int row = (thread_in_group(lane) + word * 4) * packed + i;
        right[row * 8 + group_id(lane)] = decode(product.b, (const u8*)offer.b + (word * packed + i) * size);
      }
  }
  multiply(left, right, sums, product.m, 8, product.k);
  for (int lane = 0; lane < WARP; ++lane) scatter_c(product, product.m, lane, sums, warp.offer<Offer>(lane).c, true);
  dismiss(WARP);
}

}  // namespace model
