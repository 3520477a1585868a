#pragma once

#include "backend/cuda/context.h"
#include "backend/cuda/kernels/recurrence.h"

namespace tokenmill::cuda {

/// The recurrent layers' states, which lie in blocks of the KV pool, and the ops of Backend on
/// them.
class RecurrentStates {
 public:
  RecurrentStates(Context& context, const RecurrentShape& shape, char* blocks, size_t block_bytes,
                  int rows);

  /// Fails, naming the op, if the kernels cannot hold such a state.
  static void require(const RecurrentShape& shape);

  static size_t layer_bytes(const RecurrentShape& shape);
  static size_t scratch_bytes(const RecurrentShape& shape, int rows);

  void delta_rule(const DeltaRule& layer, BufferId output);
  void state_space(const StateSpace& layer, BufferId output);
  void convolve(const Convolution& layer, BufferId output);

 private:
  void plan(const Batch& batch);
  ConvolveArgs convolution_of(const Convolution& layer);
  void queue_convolution(const ConvolveArgs& args);
  void queue_recurrence(const StateView& view, const float* skips, BufferId output);

  Context& context_;
  RecurrentShape shape_;
  float* blocks_;
  size_t block_floats_;
  DeviceArray<float> convolved_;
  Upload upload_;
  uint64_t planned_step_ = 0;
  const StateInfo* states_ = nullptr;
  const PositionSpan* spans_ = nullptr;
  int padded_spans_ = 0;
};

}  // namespace tokenmill::cuda
