#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/rows.h"

namespace tokenmill::cuda {

/// A model's vectors and buffers on the GPU.
class Buffers {
 public:
  explicit Buffers(const Gpu& gpu) : gpu_(gpu) {}

  VectorId load_vector(std::span<const float> values);
  BufferId allocate(int rows, int width);

  float* address(BufferId id) const { return buffers_[static_cast<int>(id)].values.get(); }
  int width(BufferId id) const { return buffers_[static_cast<int>(id)].width; }
  int width(VectorId id) const { return vectors_[static_cast<int>(id)].width; }

  const float* values(std::optional<VectorId> id) const {
    return id ? vectors_[static_cast<int>(*id)].values.get() : nullptr;
  }

  NormedRows normed(const LinearInput& input) const;

 private:
  struct Floats {
    DeviceArray<float> values;
    int width;
  };

  const Gpu& gpu_;
  std::vector<Floats> vectors_;
  std::vector<Floats> buffers_;
};

}  // namespace tokenmill::cuda
