#pragma once

#include "backend/cpu/kernels/vector_math.h"

// The two products of a LoRA adapter. Their rows are few and their weights are read once, so
// nothing is prepared: fp16 weights are widened on their way into the sums.

namespace tokenmill::cpu {
namespace {

constexpr int kLowRankTileRows = least(kFloatRows, kLowRankRows);

/// Calls `finish(row, column, sums)` for each vector of rows [first, first + Rows) times one panel.
template <int Rows, typename Finish>
TOKENMILL_INLINE void multiply_low_rank_tile(const LowRankProduct& product, const uint16_t* weights,
                                             ptrdiff_t ahead, int first, const Finish& finish) {
  const ptrdiff_t stride = product.input_stride;
  const float* inputs = product.inputs + first * stride;
  Floats sums[Rows][kParts] = {};
#pragma GCC unroll 1
  for (int pair = 0; pair < product.depth; pair += 2) {
    __builtin_prefetch(weights + ahead);
    TOKENMILL_UNROLL
    for (int second = 0; second < 2; ++second, weights += kPanelOutputs, ++inputs) {
      Floats widened[kParts];
      TOKENMILL_UNROLL
      for (int part = 0; part < kParts; ++part)
        widened[part] = load_halves(weights + part * kLanes);
      TOKENMILL_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Floats input = splat(inputs[row * stride]);
        TOKENMILL_UNROLL
        for (int part = 0; part < kParts; ++part)
          sums[row][part] = fma(input, widened[part], sums[row][part]);
      }
    }
  }
  TOKENMILL_UNROLL
  for (int row = 0; row < Rows; ++row) {
    TOKENMILL_UNROLL
    for (int part = 0; part < kParts; ++part) finish(first + row, part * kLanes, sums[row][part]);
  }
}

/// The same for all rows and panels, with the panel first. It prefetches `ahead` weights on.
template <typename Finish>
TOKENMILL_INLINE void multiply_low_rank(const LowRankProduct product, ptrdiff_t ahead,
                                        const Finish& finish) {
  for (int first = 0, count = 0; first < product.rows; first += count) {
    count = next_tile<kLowRankTileRows>(product.rows - first);
    with_constant<kLowRankTileRows>(count, [&](auto rows) TOKENMILL_INLINE_LAMBDA {
      for (int panel = 0; panel < product.panels; ++panel) {
        multiply_low_rank_tile<rows>(
            product, product.weights + panel * product.panel_stride, ahead, first,
            [&](int row, int column, Floats sums)
                TOKENMILL_INLINE_LAMBDA { finish(panel, row, column, sums); });
      }
    });
  }
}

inline void shrink_low_rank(const LowRankProduct& product, float scale, float* output,
                            int output_stride) {
  constexpr ptrdiff_t kAhead = 1024;
  multiply_low_rank(
      product, kAhead, [&](int panel, int row, int column, Floats sums) TOKENMILL_INLINE_LAMBDA {
        store(output + row * output_stride + panel * kPanelOutputs + column, sums * scale);
      });
}

inline void expand_low_rank(const LowRankProduct& product, ScatteredSums targets) {
  // Each stream of a product's next tile takes the panel that follows.
  multiply_low_rank(product, ptrdiff_t{product.depth} * kPanelOutputs,
                    [&](int panel, int row, int column, Floats sums) TOKENMILL_INLINE_LAMBDA {
                      const int at =
                          panel * targets.rows + targets.numbers[row] - targets.first_row;
                      float* place = targets.sums + at * kPanelOutputs + column;
                      store(place, load(place) + sums);
                    });
}

}  // namespace
}  // namespace tokenmill::cpu
