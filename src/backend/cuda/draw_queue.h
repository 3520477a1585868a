#pragma once

#include "backend/cuda/device_batch.h"
#include "backend/cuda/kernels/sampling.h"

namespace tokenmill::cuda {

/// Draws tokens on the GPU, which writes the results straight to the host's memory.
class DrawQueue {
 public:
  DrawQueue(const Gpu& gpu, CommandQueue& queue)
      : gpu_(gpu), queue_(queue), upload_(gpu, queue), drawn_(gpu.make_event(false)) {}

  static size_t scratch_bytes(int rows, size_t vocab_size);
  void reserve(int rows, size_t vocab_size);

  void add(const float* logits, int vocab_size, const Draws& draws);
  std::span<const Drawn> wait();

  /// Puts the drawn tokens that the batch names into it. Otherwise, draws that nobody has waited
  /// for are those of a step that failed, and are forgotten.
  void begin_step(const DeviceBatch& batch);

 private:
  const Gpu& gpu_;
  CommandQueue& queue_;
  Upload upload_;
  DeviceArray<float> edited_;
  DeviceArray<RunSummary> summaries_;
  DeviceArray<TokenId> tokens_;
  PinnedArray<Drawn> results_;
  Event drawn_;
  size_t queued_ = 0;
  bool is_overtaken_ = false;  ///< A later step has begun, which wait() leaves running.
};

}  // namespace tokenmill::cuda
