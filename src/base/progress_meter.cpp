#include "base/progress_meter.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/log.h"

namespace tokenmill {

ProgressMeter::ProgressMeter(std::string subject)
    : subject_(std::move(subject)), on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressMeter::~ProgressMeter() {
  clear();
}

void ProgressMeter::clear() {
  if (std::exchange(bar_shown_, false)) std::fputs("\r\033[K", stderr);
}

void ProgressMeter::update(std::optional<double> share, std::string_view figures) {
  const Instant now = steady_now();
  const bool first_bar = on_terminal_ && !bar_shown_;
  const auto interval = std::chrono::milliseconds(on_terminal_ ? 100 : 10'000);
  if (!first_bar && now - last_shown_ < interval) return;
  last_shown_ = now;
  std::string line(figures);
  if (share && *share > 0) {
    constexpr int kWidth = 20;
    const double done = std::min(*share, 1.0);
    const double elapsed = seconds_between(start_, now);
    const auto left = static_cast<int64_t>(elapsed * (1 - done) / done);
    line = fmt::format("{:.0f}%, {}{}{}:{:02} left", done * 100, figures,
                       figures.empty() ? "" : ", ", left / 60, left % 60);
    const std::string filled(static_cast<size_t>(done * kWidth), '#');
    if (on_terminal_) line = fmt::format("[{:<{}}] {}", filled, kWidth, line);
  }
  if (on_terminal_) {
    std::fprintf(stderr, "\r\033[K%s", line.c_str());
    bar_shown_ = true;
  } else {
    log_line(LogLevel::info, subject_.empty() ? line : subject_ + ": " + line);
  }
}

}  // namespace tokenmill
