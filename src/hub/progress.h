#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/progress_meter.h"

namespace tokenmill {

/// Logs a download's start and shows how far it is. Files under a megabyte pass in silence.
class DownloadProgress {
 public:
  DownloadProgress(const std::string& name, std::optional<uint64_t> total, uint64_t done,
                   bool wanted);

  void update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  uint64_t total_;
  uint64_t done_at_start_;
  std::optional<ProgressMeter> meter_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace tokenmill
