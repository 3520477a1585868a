#pragma once

#include <cstddef>

#include "backend/cuda/kernels/kernel.h"

// A layer's state is its matrices, and then a ring of the latest positions' inputs: the channels,
// the strengths and the decays.
namespace tokenmill::cuda {

struct StateInfo {
  int32_t first_row;
  int32_t rows;    ///< 0 for padding.
  int32_t source;  ///< These four as in Batch::State.
  int32_t target;
  int32_t folded;
  int32_t fold_to;
  int32_t first_convolved;  ///< Its first row of `convolved`, which is for position `folded`.
};

BEGIN_ARGUMENTS
struct DeltaArgs {
  float* blocks;
  const RowInfo* batch;
  const StateInfo* states;
  const int32_t* tables;
  const float* channels;
  const float* gates;
  const float* strengths;
  const float* decays;
  const float* decay_rates;
  const float* decay_biases;
  const float* convolution;
  const float* norm;
  float* convolved;  ///< Rows of inputs, with the channels convolved.
  float* output;
  int32_t block_floats;
  int32_t first_float;  ///< Of this layer, within a state.
  int32_t key_heads;
  int32_t value_heads;
  int32_t key_dim;
  int32_t value_dim;
  int32_t conv_width;
  int32_t ring_positions;
  int32_t tiled_heads;
  float epsilon;

  HOST_AND_DEVICE int channel_count() const {
    return 2 * key_heads * key_dim + value_heads * value_dim;
  }
  HOST_AND_DEVICE int input_count() const { return channel_count() + 2 * value_heads; }
};
END_ARGUMENTS

inline int recurrence_shared_bytes(int key_dim, int value_dim) {
  return kReductionBytes + 4 * key_dim * (value_dim + 2);
}

/// A thread for each input of each sequence. The grid is sequences and runs of inputs.
Kernel<DeltaArgs> convolve_kernel();

/// A thread for each column of a matrix. The grid is sequences and value heads.
Kernel<DeltaArgs> recurrence_kernel();

}  // namespace tokenmill::cuda
