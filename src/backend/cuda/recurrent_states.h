#pragma once

#include "backend/backend.h"
#include "backend/cuda/device_batch.h"
#include "backend/cuda/kernels/delta_rule.h"

namespace tokenmill::cuda {

/// The delta-rule layers' states, which lie in blocks of the KV pool.
class RecurrentStates {
 public:
  RecurrentStates(const RecurrentShape& shape, char* blocks, size_t block_bytes, int rows,
                  const Gpu& gpu, CommandQueue& queue);

  static size_t layer_bytes(const RecurrentShape& shape);
  static size_t scratch_bytes(const RecurrentShape& shape, int rows);

  /// Fills in all but the layer's buffers and vectors.
  void advance(const DeviceBatch& batch, int layer, DeltaArgs args);

 private:
  void plan(const Batch& batch);

  RecurrentShape shape_;
  float* blocks_;
  size_t block_floats_;
  CommandQueue& queue_;
  DeviceArray<float> convolved_;
  Upload upload_;
  uint64_t planned_step_ = 0;
  const StateInfo* states_ = nullptr;
};

}  // namespace tokenmill::cuda
