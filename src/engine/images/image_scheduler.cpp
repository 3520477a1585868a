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

/// What the encodings under way may hold beside the largest of them: all, and one tenant's.
constexpr size_t kEncodingBytes = size_t{512} << 20;
constexpr size_t kTenantEncodingBytes = kEncodingBytes / 4;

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
  under_way_.reserve(max_sequences);
}

void ImageScheduler::collect(std::span<Sequence* const> running) {
  needs_.clear();
  under_way_.clear();
  for (Sequence* sequence : running) {
    Job& job = Job::of(sequence);
    const PromptImage* shown = bind_rows(job);
    if (shown == nullptr) continue;
    if (!job.paused) needs_.push_back({&job, shown});
    const auto is_same = [&](const Need& need) { return need.shown->image == shown->image; };
    if (shown->image->is_under_way() && std::ranges::none_of(under_way_, is_same)) {
      under_way_.push_back({&job, shown});
    }
  }
}

bool ImageScheduler::has_room(const Need& need) const {
  const auto beside_largest = [&](bool of_tenant) {
    size_t largest = need.shown->image->layout.encoding_bytes;
    size_t sum = largest;
    for (const Need& other : under_way_) {
      if (of_tenant && other.job->tenant != need.job->tenant) continue;
      sum += other.shown->image->layout.encoding_bytes;
      largest = std::max(largest, other.shown->image->layout.encoding_bytes);
    }
    return sum - largest;
  };
  return need.shown->image->is_under_way() ||
         (beside_largest(false) <= kEncodingBytes && beside_largest(true) <= kTenantEncodingBytes);
}

// Tenants take turns. A tenant's turns go to its oldest job and to its smallest image alternately,
// so that neither waits long for the other.
const ImageScheduler::Need* ImageScheduler::next_need() {
  const auto turn = [&](const Need& need) {
    return std::tuple(need.job->tenant <= last_tenant_, need.job->tenant, need.job->priority,
                      serves_oldest_ ? 0 : need.shown->image->layout.rows, need.job->arrival);
  };
  const Need* next = nullptr;
  for (const Need& need : needs_) {
    if ((next == nullptr || turn(need) < turn(*next)) && has_room(need)) next = &need;
  }
  if (next == nullptr) return nullptr;
  if (next->job->tenant <= last_tenant_) serves_oldest_ = !serves_oldest_;
  last_tenant_ = next->job->tenant;
  return next;
}

void ImageScheduler::work_on(const Need& need) {
  Job& job = *need.job;
  const std::shared_ptr<SharedImage>& image = need.shown->image;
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
  while (const Need* need = next_need()) {
    work_on(*need);
    collect(running);
    if (seconds_between(start, steady_now()) >= slice) break;
  }
  for (const Need& need : needs_) need.job->paused = true;
  if (!needs_.empty()) interrupted_ = steady_now();
}

}  // namespace tokenmill
