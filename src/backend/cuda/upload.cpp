#include "backend/cuda/upload.h"

#include <bit>

namespace tokenmill::cuda {

void Upload::begin(size_t bytes) {
  // Enough for 256 sequences of 16,000 tokens.
  constexpr size_t kLeastBytes = size_t{1} << 20;
  check(cudaEventSynchronize(sent_.get()), "running kernels");
  used_ = 0;
  if (host_ && bytes <= capacity_) return;
  queue_.finish();
  capacity_ = 0;
  const size_t capacity = std::bit_ceil(std::max(bytes, kLeastBytes));
  host_ = gpu_.allocate_pinned<char>(capacity);
  device_ = gpu_.allocate<char>(capacity);
  capacity_ = capacity;
}

void Upload::send() {
  if (used_ == 0) return;
  cudaStream_t stream = gpu_.stream();
  check(cudaMemcpyAsync(device_.get(), host_.get(), used_, cudaMemcpyHostToDevice, stream),
        "copying to the GPU");
  check(cudaEventRecord(sent_.get(), stream), "copying to the GPU");
}

}  // namespace tokenmill::cuda
