#include "engine/images/image_scheduler.h"

#include <algorithm>
#include <exception>
#include <tuple>
#include <utility>

#include "base/log.h"

namespace tokenmill {
namespace {

/// A slice lasts as long as the step before it did, within these bounds.
constexpr double kShortestSlice = 0.02;
constexpr double kLongestSlice = 0.25;

/// Gives the job's runs the rows that there are. Returns the first image that it still needs.
const PromptImage* bind_rows(Job& job) {
  if (job.image_runs.empty() || job.image_runs.back().end() <= job.computed) return nullptr;
  auto run = job.image_runs.begin();
  for (const PromptImage& shown : job.images()) {
    std::span<const float> rows = shown.image->rows();
    const size_t width = rows.size() / shown.image->layout.rows;
    for (const auto end = run + std::ssize(shown.runs); run != end; ++run) {
      if (width == 0 && run->end() > job.computed) return &shown;
      run->rows = rows.first(run->count * width);
      rows = rows.subspan(run->rows.size());
    }
  }
  return nullptr;
}

}  // namespace

ImageScheduler::ImageScheduler(VisionEncoder* encoder, ImageCache& cache, TimeShare& time_share,
                               int max_sequences)
    : encoder_(encoder), cache_(cache), time_share_(time_share) {
  needs_.reserve(max_sequences);
}

void ImageScheduler::collect(std::span<Sequence* const> running) {
  needs_.clear();
  for (Sequence* sequence : running) {
    Job& job = Job::of(sequence);
    if (job.paused) continue;
    if (const PromptImage* image = bind_rows(job)) needs_.push_back({&job, image});
  }
}

// Tenants take turns. A tenant's turns go to its oldest job and to its smallest image alternately,
// so that neither waits long for the other.
const ImageScheduler::Need& ImageScheduler::next_need() {
  const auto is_later = [&](const Need& need) { return need.job->tenant > last_tenant_; };
  if (std::ranges::none_of(needs_, is_later)) serves_oldest_ = !serves_oldest_;
  const Need& next = *std::ranges::min_element(needs_, {}, [&](const Need& need) {
    return std::tuple(!is_later(need), need.job->tenant, need.job->priority,
                      serves_oldest_ ? 0 : need.image->image->layout.rows, need.job->arrival);
  });
  last_tenant_ = next.job->tenant;
  return next;
}

void ImageScheduler::work_on(const Need& need) {
  Job& job = *need.job;
  const std::shared_ptr<SharedImage>& image = need.image->image;
  const Instant start = steady_now();
  try {
    job.mark_scheduled(start);
    image->advance(*encoder_);
    if (!image->rows().empty()) {
      ++counts_.encoded;
      cache_.keep(image);
    }
  } catch (const std::exception& error) {
    log_warning("an image could not be encoded, and its request failed: {}", error.what());
    job.finish(FinishReason::error, error.what());
    job.paused = true;
  }
  const double seconds = seconds_between(start, steady_now());
  counts_.encoder_seconds += seconds;
  time_share_.charge(job.tenant, seconds);
}

void ImageScheduler::prepare(std::span<Sequence* const> running) {
  if (encoder_ == nullptr) return;
  const std::optional<Instant> interrupted = std::exchange(interrupted_, std::nullopt);
  collect(running);
  if (needs_.empty()) return;
  const Instant start = steady_now();
  const double slice = std::clamp(seconds_between(interrupted.value_or(start), start),
                                  kShortestSlice, kLongestSlice);
  while (!needs_.empty() && seconds_between(start, steady_now()) < slice) {
    work_on(next_need());
    collect(running);
  }
  for (const Need& need : needs_) need.job->paused = true;
  if (!needs_.empty()) interrupted_ = steady_now();
}

}  // namespace tokenmill
