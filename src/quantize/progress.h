#pragma once

#include <string>

#include "base/log.h"
#include "base/progress_meter.h"

namespace tokenmill::quantize {

/// Logs a stage's start, and shows how far it is.
class StageProgress {
 public:
  StageProgress(const std::string& name, int steps) : meter_(name), steps_(steps) {
    log_info("{}", name);
  }

  void advance(int steps = 1) {
    done_ += steps;
    if (done_ < steps_) {
      meter_.update(static_cast<double>(done_) / steps_);
    } else {
      meter_.clear();
    }
  }

 private:
  ProgressMeter meter_;
  int steps_;
  int done_ = 0;
};

}  // namespace tokenmill::quantize
