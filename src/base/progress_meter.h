#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace tokenmill {

/// Shows long work on standard error: a bar on a terminal, else a log line now and then.
class ProgressMeter {
 public:
  /// `subject` starts each log line.
  explicit ProgressMeter(std::string subject = "");
  ProgressMeter(const ProgressMeter&) = delete;
  ProgressMeter& operator=(const ProgressMeter&) = delete;
  ~ProgressMeter();

  /// `share` is how much of the work is done, if that is known.
  void update(std::optional<double> share, std::string_view figures = "");

  /// Takes the bar away until the next update, so that a log line can be written.
  void clear();

 private:
  std::string subject_;
  bool on_terminal_;
  bool bar_shown_ = false;
  Instant start_ = steady_now();
  Instant last_shown_ = start_;
};

}  // namespace tokenmill
