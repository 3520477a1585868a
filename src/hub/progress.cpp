#include "hub/progress.h"

#include <algorithm>

#include "base/log.h"

namespace tokenmill {
namespace {

double megabytes(uint64_t bytes) {
  return static_cast<double>(bytes) / 1e6;
}

}  // namespace

DownloadProgress::DownloadProgress(const std::string& name, std::optional<uint64_t> total,
                                   uint64_t done, bool wanted)
    : total_(total.value_or(0)), done_at_start_(done) {
  if (!wanted || megabytes(total_) < 1) return;
  log_info("downloading {} ({:.0f} MB){}", name, megabytes(total_),
           done > 0 ? fmt::format(", resuming at {:.0f} MB", megabytes(done)) : "");
  meter_.emplace(name);
}

void DownloadProgress::update(uint64_t done) {
  if (!meter_) return;
  done_at_start_ = std::min(done_at_start_, done);
  const double fetched = megabytes(done - done_at_start_);
  const double seconds = seconds_between(start_, steady_now());
  meter_->update(fetched / megabytes(total_ - done_at_start_),
                 fmt::format("{:.0f} of {:.0f} MB, {:.1f} MB/s", megabytes(done), megabytes(total_),
                             fetched / seconds));
}

}  // namespace tokenmill
