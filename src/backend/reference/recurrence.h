#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace tokenmill::reference {

/// Every kind of recurrent layer; the delta rule up to its output's norm. A state is one run of
/// floats that goes on from block to block: for each layer the matrices, and then a ring of the
/// latest positions' inputs.
class Recurrence {
 public:
  struct Layer {
    int index;
    const float* channels;  ///< A row for each of the batch's, as are the next two.
    const float* strengths;
    const float* decays;
    const float* decay_rates;
    const float* decay_biases;
    const float* convolution;
    const float* convolution_bias = nullptr;
    const float* skips = nullptr;
  };

  static size_t state_floats(const AttentionShape& shape);

  Recurrence(const RecurrentShape& shape, float* blocks, size_t block_floats);

  /// Writes the results to the sequence's rows of `output`.
  void advance(const Batch& batch, const Batch::Sequence& sequence, const Layer& layer,
               float* output);

 private:
  void convolve(const Layer& layer);
  void update(const Layer& layer, int head, float* output);

  RecurrentShape shape_;
  float* blocks_;
  size_t block_floats_;
  std::vector<float> matrices_;  ///< [value head][key dimension][value dimension].
  std::vector<float> inputs_;    ///< Of conv_width positions: channels, strengths and decays.
  std::vector<float> convolved_;
};

}  // namespace tokenmill::reference
