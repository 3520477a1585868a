#include "backend/cuda/cuda_accelerator.h"

namespace tokenmill::cuda {

void CudaAccelerator::reserve(int rows, size_t vocab_size) {
  max_rows_ = rows;
  draws_.reserve(rows, vocab_size);
}

BufferId CudaAccelerator::allocate_logits(int rows, int vocab_size) {
  draws_.reserve(max_rows_, vocab_size);
  return context_.buffers.allocate(rows, vocab_size);
}

void CudaAccelerator::begin_step(const Batch& batch) {
  context_.queue.submit();
  context_.queue.set_decoding(batch.tokens.size() == batch.logit_rows.size());
  context_.batch.send(batch, batch_upload_);
  draws_.begin_step(context_.batch);
}

void* CudaAccelerator::submit() {
  context_.queue.submit();
  return context_.gpu.stream();
}

void CudaAccelerator::queue_draws(BufferId logits, const Draws& draws) {
  draws_.add(address(logits), context_.buffers.width(logits), draws);
}

}  // namespace tokenmill::cuda
