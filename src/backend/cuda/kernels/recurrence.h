#pragma once

#include "backend/cuda/kernels/kernel.h"

// A layer's state is its matrices, and then a ring of the latest positions' inputs: the channels,
// and a strength and a decay for each matrix. A matrix has a line of padded keys for each value.
namespace tokenmill::cuda {

/// Floats that a thread moves at once. Lines and rows of inputs are padded to a multiple of it.
inline constexpr int kStateStep = 4;
inline constexpr int kLaneKeys = 16;
inline constexpr int kMaxStateKeys = kWarp * kLaneKeys;
inline constexpr int kRecurrenceThreads = 4 * kWarp;

/// The lanes that share a line.
HOST_AND_DEVICE constexpr int line_lanes(int key_dim) {
  return key_dim <= 8 * kLaneKeys ? 8 : kWarp;
}

struct StateInfo {
  int32_t first_row;
  int32_t rows;    ///< 0 for padding.
  int32_t source;  ///< These four as in Batch::State.
  int32_t target;
  int32_t folded;
  int32_t fold_to;
  int32_t first_convolved;  ///< Its first row of `convolved`, which is for position `folded`.
};

/// Positions of one sequence that are convolved together; none for padding. A sequence's first span
/// has all that look back into the ring, and alone writes it.
struct PositionSpan {
  int32_t sequence;
  int32_t first;
  int32_t end;
};

BEGIN_ARGUMENTS
/// One layer's states, as the step's batch sees them.
struct StateView {
  float* blocks;
  const RowInfo* batch;
  const StateInfo* states;
  const int32_t* tables;
  float* convolved;  ///< Rows of inputs as the matrices take them.
  int32_t convolved_stride;
  uint32_t block_floats;
  int32_t first_float;  ///< Of this layer, within a state.
  int32_t matrix_floats;
  int32_t channels;
  int32_t matrices;  ///< 0 for a plain convolution, which also has no SiLU.
};

/// A thread for each input of each span. The grid is spans and runs of inputs.
struct ConvolveArgs {
  StateView view;
  const PositionSpan* spans;
  const float* channels;
  const float* taps;
  const float* bias;       ///< Or null.
  const float* strengths;  ///< Null for Mamba-2, whose strength is the length of its step.
  const float* decays;
  const float* decay_rates;
  const float* decay_biases;
  int32_t conv_width;
  int32_t ring_positions;
};

/// Lines stay in registers from position to position. The grid is sequences and runs of lines.
struct RecurArgs {
  StateView view;
  const float* skips;  ///< For Mamba-2 alone.
  float* output;
  int64_t tiled_heads;
  int32_t key_heads;
  int32_t key_dim;
  int32_t value_dim;
  int32_t first_query;  ///< These three among the channels.
  int32_t first_key;
  int32_t first_value;
};
END_ARGUMENTS

Kernel<ConvolveArgs> convolve_kernel();
Kernel<RecurArgs> recur_kernel(bool is_delta_rule, int key_dim);

}  // namespace tokenmill::cuda
