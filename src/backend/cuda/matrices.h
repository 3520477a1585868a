#pragma once

#include <map>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/matrix.h"

namespace tokenmill::cuda {

inline constexpr float kMaxBlockScale = 64;

struct Matrix {
  MatrixView view;
  int outputs;  ///< Without padding, as is the next.
  int inputs;
  const int32_t* order;  ///< The input at each place, or null. Equal orders are one array.
  /// If it is FP8 with one scale for each square of kScaleBlock: those, over their outputs' scale,
  /// which leaves them under kMaxBlockScale.
  const float* block_scales = nullptr;
};

size_t stored_bytes(const MatrixView& view);

/// A model's matrices on the GPU. They lie back to back in the order given, so that neighbours of
/// one format, such as those of queries, keys and values, can be multiplied as one.
class Matrices {
 public:
  Matrices(std::span<const MatrixSource> sources, const Gpu& gpu, ThreadPool& pool);

  const Matrix& operator[](MatrixId id) const { return matrices_[static_cast<int>(id)]; }
  std::span<const Matrix> all() const { return matrices_; }

 private:
  const int32_t* place_order(const Tensor& tensor, const Gpu& gpu);

  std::vector<Matrix> matrices_;
  DeviceArray<uint8_t> codes_;
  DeviceArray<uint32_t> groups_;
  DeviceArray<float> scales_;
  DeviceArray<float> block_scales_;
  std::map<std::vector<int32_t>, DeviceArray<int32_t>> orders_;
};

}  // namespace tokenmill::cuda
