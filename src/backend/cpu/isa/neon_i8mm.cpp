#include "backend/cpu/isa/neon.h"

#define TOKENMILL_HAS_ROW_PAIRS

namespace tokenmill::cpu {
namespace {

TOKENMILL_INLINE Ints low_halves(Ints a, Ints b) {
  return __builtin_shufflevector(a, b, 0, 1, 4, 5);
}

TOKENMILL_INLINE Ints high_halves(Ints a, Ints b) {
  return __builtin_shufflevector(a, b, 2, 3, 6, 7);
}

/// One instruction multiplies two rows by two outputs over two steps: twice the work of a dot.
template <int First, int Steps, int Rows, int Parts, typename Weights, typename Inputs>
TOKENMILL_INLINE void add_steps_by_row_pairs(const Weights& weights, const Inputs& inputs,
                                             Ints (&sums)[Rows][Parts]) {
  TOKENMILL_UNROLL
  for (int part = 0; part < Parts; ++part) {
    // Entry 2i holds rows 2i and 2i + 1 of the first two outputs, and entry 2i + 1 of the last two.
    Ints squares[Rows] = {};
    TOKENMILL_UNROLL
    for (int step = First; step < First + Steps; step += 2) {
      const Words early = weights.codes(step, part);
      const Words late = weights.codes(step + 1, part);
      const auto first_outputs = as<int8x16_t>(vzip1q_u32(early, late));
      const auto last_outputs = as<int8x16_t>(vzip2q_u32(early, late));
      TOKENMILL_UNROLL
      for (int row = 0; row < Rows; row += 2) {
        const int8x16_t pair = vcombine_s8(vld1_s8(inputs[row].codes + 4 * step),
                                           vld1_s8(inputs[row + 1].codes + 4 * step));
        squares[row] = vmmlaq_s32(squares[row], pair, first_outputs);
        squares[row + 1] = vmmlaq_s32(squares[row + 1], pair, last_outputs);
      }
    }
    TOKENMILL_UNROLL
    for (int row = 0; row < Rows; row += 2) {
      sums[row][part] += low_halves(squares[row], squares[row + 1]);
      sums[row + 1][part] += high_halves(squares[row], squares[row + 1]);
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu

#include "backend/cpu/kernels/table.h"

constinit const tokenmill::cpu::Kernels tokenmill::cpu::kNeonI8mmKernels =
    kernel_table("neon-i8mm");
