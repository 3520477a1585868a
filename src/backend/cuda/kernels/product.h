#pragma once

#include "backend/cuda/kernels/matrix.h"

namespace tokenmill::cuda {

inline constexpr int kProductThreads = 4 * kWarp;

/// What one block multiplies. The sums are the same bits with either.
struct ProductTile {
  int outputs;
  int rows;
  int stages;  ///< Of kInputStep inputs, in shared memory at once.
};

HOST_AND_DEVICE constexpr ProductTile product_tile(bool large) {
  return large ? ProductTile{128, 64, 2} : ProductTile{64, 16, 4};
}

HOST_AND_DEVICE constexpr int product_stage_bytes(WeightFormat format, ProductTile tile) {
  const int groups = format == WeightFormat::halves ? 0 : kInputStep / 16 * 4;
  return tile.outputs * (kInputStep / 8 * bits_of(format) + groups) + tile.rows * kInputStep * 2;
}

/// Some of the choices that fell on one expert.
struct ExpertTile {
  int32_t expert;
  int32_t first;  ///< In the sorted list.
  int32_t rows;
};

BEGIN_ARGUMENTS
/// Multiplies by the expert that each tile names, applies all scales and the bias, and writes a row
/// for each choice.
struct ExpertProducts {
  const MatrixView* matrices;  ///< Null for an ordinary product.
  const ExpertTile* tiles;
  const int32_t* sorted_choices;
  const float* input_scales;
  int64_t choices_per_input;
  const float* biases;  ///< [expert][padded output], or null.
};

/// sums[split][row][output], without the outputs' and the inputs' scales. The grid is tiles of
/// rows, tiles of outputs, and either all splits or 1: then a block adds the splits' sums in order.
struct ProductArgs {
  MatrixView matrix;
  const uint16_t* inputs;  ///< fp16 rows, padded as the matrix is.
  float* sums;
  const int32_t* count;  ///< Of rows, or of experts' tiles.
  int32_t split_steps;
  int32_t split_stride;
  ExpertProducts experts;
};
END_ARGUMENTS

Kernel<ProductArgs> product_kernel(WeightFormat format, bool large);

}  // namespace tokenmill::cuda
