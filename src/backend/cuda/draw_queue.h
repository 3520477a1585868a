#pragma once

#include "backend/cuda/upload.h"
#include "backend/draw.h"

namespace tokenmill::cuda {

/// Draws tokens on the GPU, which writes the results straight to the host's memory.
class DrawQueue {
 public:
  DrawQueue(const Gpu& gpu, CommandQueue& queue) : gpu_(gpu), queue_(queue), upload_(gpu, queue) {}

  static size_t scratch_bytes(int rows, size_t vocab_size);
  void reserve(int rows, size_t vocab_size);

  void add(const float* logits, int vocab_size, const Draws& draws);
  std::span<const Drawn> wait();

  /// Forgets the draws of a step that failed.
  void clear() { queued_ = 0; }

 private:
  const Gpu& gpu_;
  CommandQueue& queue_;
  Upload upload_;
  DeviceArray<float> edited_;
  PinnedArray<Drawn> results_;
  size_t queued_ = 0;
};

}  // namespace tokenmill::cuda
