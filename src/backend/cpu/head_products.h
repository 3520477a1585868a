#pragma once

#include <vector>

#include "backend/cpu/product_tiles.h"

namespace tokenmill::cpu {

/// Runs Backend::linear_by_head(). A task rounds one head's inputs for a chunk of rows and takes
/// them over that head's panels.
class HeadProducts {
 public:
  HeadProducts(const Kernels& kernels, const RowPreparer& preparer, ThreadPool& pool)
      : kernels_(kernels), preparer_(preparer), pool_(pool) {}

  struct Input {
    const float* first;
    size_t row_stride;
    size_t head_stride;
    int rows;
    int heads;
  };

  size_t scratch_bytes(std::span<const PackedMatrix> matrices) const;
  void reserve(std::span<const PackedMatrix> matrices, Arena& arena);

  void run(const Input& input, const PackedMatrix& matrix, float* output) const;

 private:
  const Kernels& kernels_;
  const RowPreparer& preparer_;
  ThreadPool& pool_;
  std::vector<std::byte*> prepared_;  ///< A chunk for each worker.
};

}  // namespace tokenmill::cpu
