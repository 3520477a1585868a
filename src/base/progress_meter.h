#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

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
  using Clock = std::chrono::steady_clock;

  std::string subject_;
  bool on_terminal_;
  bool bar_shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

}  // namespace tokenmill
