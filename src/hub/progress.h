#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/progress_meter.h"

namespace tokenmill {

/// Logs a download's start and shows how far it is. Files under a megabyte pass in silence.
class DownloadProgress {
 public:
  DownloadProgress(const std::string& name, std::optional<uint64_t> total, uint64_t done,
                   bool wanted);

  void update(uint64_t done);

 private:
  uint64_t total_;
  uint64_t done_at_start_;
  std::optional<ProgressMeter> meter_;
  Instant start_ = steady_now();
};

}  // namespace tokenmill
