#pragma once

#include <fmt/chrono.h>

#include <ctime>
#include <string>

namespace tokenmill {

/// Now, as 2025-01-31T12:00:00.000. `split` is gmtime_r or localtime_r.
inline std::string timestamp(std::tm* (*split)(const std::time_t*, std::tm*)) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  std::tm parts{};
  return fmt::format("{:%FT%T}.{:03}", *split(&now.tv_sec, &parts), now.tv_nsec / 1'000'000);
}

}  // namespace tokenmill
