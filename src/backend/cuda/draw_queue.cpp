#include "backend/cuda/draw_queue.h"

#include <algorithm>
#include <utility>

#include "backend/accelerator.h"
#include "backend/cuda/kernels/sampling.h"

namespace tokenmill::cuda {

size_t DrawQueue::scratch_bytes(int rows, size_t vocab_size) {
  return sizeof(float) * std::min(rows, kMaxDrawRows) * vocab_size;
}

void DrawQueue::reserve(int rows, size_t vocab_size) {
  edited_ = gpu_.allocate<float>(scratch_bytes(rows, vocab_size) / sizeof(float));
  results_ = gpu_.allocate_pinned<Drawn>(rows);
}

void DrawQueue::add(const float* logits, int vocab_size, const Draws& draws) {
  if (draws.rows.empty()) return;
  queue_.submit();
  upload_.begin(Upload::bytes_for<Draw>(draws.rows.size()) +
                Upload::bytes_for<LogitEdit>(draws.edits.size()) +
                Upload::bytes_for<uint32_t>(draws.masks.size()));
  const SampleArgs args{logits,
                        edited_.get(),
                        upload_.add_copy(draws.rows),
                        upload_.add_copy(draws.edits),
                        upload_.add_copy(draws.masks),
                        results_.get() + queued_,
                        vocab_size};
  upload_.send();
  const int rows = static_cast<int>(draws.rows.size());
  queue_.begin_op("sampling", 4.0 * rows * vocab_size);
  const int threads = std::min(row_threads(vocab_size), kMaxSamplingThreads);
  queue_.launch(sample_kernel(), {rows, 1, 1, threads, kSamplingSharedBytes}, args);
  queue_.submit();
  queued_ += rows;
}

std::span<const Drawn> DrawQueue::wait() {
  const size_t count = std::exchange(queued_, 0);
  queue_.finish();
  return {results_.get(), count};
}

}  // namespace tokenmill::cuda
