#include "engine/pooling/pooling_job.h"

#include <algorithm>
#include <cmath>

namespace tokenmill {

PoolingJob::PoolingJob(PoolingRequest asked, int width, std::function<void()> wake)
    : request(std::move(asked)),
      wake_(std::move(wake)),
      outputs_(request.inputs.size() * width),
      is_over_(request.inputs.empty()) {}

PoolingJob::Progress PoolingJob::progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

void PoolingJob::mark_scheduled() {
  if (progress_.scheduled) return;
  const std::lock_guard lock(mutex_);
  progress_.scheduled = steady_now();
}

void PoolingJob::finish(int input, std::span<const float> output) {
  if (!std::ranges::all_of(output, [](float value) { return std::isfinite(value); })) {
    fail("the model gave a value that is not a finite number");
  }
  if (is_over_) return;
  std::ranges::copy(output, outputs_.begin() + input * std::ssize(output));
  {
    const std::lock_guard lock(mutex_);
    ++progress_.finished;
  }
  if (unfinished() > 0) return;
  is_over_ = true;
  wake_();
}

void PoolingJob::fail(const std::string& error) {
  if (is_over_.exchange(true)) return;
  {
    const std::lock_guard lock(mutex_);
    progress_.error = error;
  }
  wake_();
}

}  // namespace tokenmill
