#include "backend/cuda/draw_queue.h"

#include <algorithm>
#include <utility>

#include "backend/accelerator.h"
#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

size_t edited_logits(int rows, size_t vocab_size) {
  return std::min(rows, kMaxDrawRows) * vocab_size;
}

size_t run_summaries(int rows, size_t vocab_size) {
  return size_t{2} * std::min(rows, kMaxDrawRows) * runs_of(static_cast<int>(vocab_size));
}

}  // namespace

size_t DrawQueue::scratch_bytes(int rows, size_t vocab_size) {
  return sizeof(float) * edited_logits(rows, vocab_size) +
         sizeof(RunSummary) * run_summaries(rows, vocab_size) + sizeof(TokenId) * rows;
}

void DrawQueue::reserve(int rows, size_t vocab_size) {
  edited_ = gpu_.allocate<float>(edited_logits(rows, vocab_size));
  summaries_ = gpu_.allocate<RunSummary>(run_summaries(rows, vocab_size));
  tokens_ = gpu_.allocate<TokenId>(rows);
  results_ = gpu_.allocate_pinned<Drawn>(rows);
}

void DrawQueue::begin_step(const DeviceBatch& batch) {
  const std::vector<TokenId>& tokens = batch.host->tokens;
  is_overtaken_ =
      std::ranges::any_of(tokens, [](TokenId token) { return token <= kFirstDrawnToken; });
  if (!is_overtaken_) queued_ = 0;
  // Every decode step has the kernel, so that one graph serves those that need it and the others.
  const bool decodes = !tokens.empty() && tokens.size() == batch.host->logit_rows.size();
  if (!is_overtaken_ && !decodes) return;
  constexpr int kThreads = 2 * kWarp;
  const int rows = padded_rows(batch.host->rows());
  queue_.launch(feed_kernel(), {ceil_div(rows, kThreads), 1, 1, kThreads},
                {batch.rows, tokens_.get(), rows});
}

void DrawQueue::add(const float* logits, int vocab_size, const Draws& draws) {
  if (draws.rows.empty()) return;
  queue_.submit();
  upload_.begin(Upload::bytes_for<Draw>(draws.rows.size()) +
                Upload::bytes_for<LogitEdit>(draws.edits.size()) +
                Upload::bytes_for<uint32_t>(draws.masks.size()));
  const SampleArgs args{logits,
                        edited_.get(),
                        summaries_.get(),
                        upload_.add_copy(draws.rows),
                        upload_.add_copy(draws.edits),
                        upload_.add_copy(draws.masks),
                        results_.get() + queued_,
                        tokens_.get() + queued_,
                        vocab_size};
  upload_.send();
  const int rows = static_cast<int>(draws.rows.size());
  queue_.begin_op("sampling", 4.0 * rows * vocab_size);
  const auto threads = [&](int for_a_run, int most) {
    return std::min(round_up(for_a_run * runs_of(vocab_size), kWarp), most);
  };
  const int parts = ceil_div(vocab_size, kSurveyTokens);
  queue_.launch(survey_kernel(), {rows, parts, 1, threads(kRunLanes, kSurveyThreads)}, args);
  queue_.launch(sample_kernel(),
                {rows, 1, 1, threads(1, kMaxSamplingThreads), kSamplingSharedBytes}, args);
  queue_.submit();
  check(cudaEventRecord(drawn_.get(), gpu_.stream()), "drawing tokens");
  queued_ += rows;
}

std::span<const Drawn> DrawQueue::wait() {
  const size_t count = std::exchange(queued_, 0);
  if (std::exchange(is_overtaken_, false)) {
    check(cudaEventSynchronize(drawn_.get()), "running kernels");
  } else {
    queue_.finish();
  }
  return {results_.get(), count};
}

}  // namespace tokenmill::cuda
