#include "backend/cuda/buffers.h"

namespace tokenmill::cuda {

VectorId Buffers::load_vector(std::span<const float> values) {
  vectors_.push_back({gpu_.copy_of(values.data(), values.size()), static_cast<int>(values.size())});
  return static_cast<VectorId>(vectors_.size() - 1);
}

BufferId Buffers::allocate(int rows, int width) {
  buffers_.push_back({gpu_.allocate<float>(static_cast<size_t>(rows) * width), width});
  return static_cast<BufferId>(buffers_.size() - 1);
}

NormedRows Buffers::normed(const LinearInput& input) const {
  const int columns = width(input.buffer);
  const float* first = address(input.buffer) + static_cast<size_t>(input.first_row) * columns;
  if (!input.norm) return {.values = first, .width = columns};
  return {first, values(input.norm->weight), values(input.norm->bias), columns,
          input.norm->epsilon};
}

}  // namespace tokenmill::cuda
