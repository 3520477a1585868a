#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace tokenmill {

enum class LogLevel : uint8_t { debug, info, warning, error, off };

void set_log_level(LogLevel level);

/// From now on logging never waits for standard error: lines that it does not take are dropped.
void queue_log();

/// Gives queued lines two seconds to be written.
void flush_log();

uint64_t dropped_log_lines();

/// Writes `line`, which has its own end, as it is and whatever the level.
void log_raw(std::string_view line);

/// Writes one line to standard error. Control characters are escaped, so text cannot forge a line.
void log_line(LogLevel level, std::string_view message);

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::warning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tokenmill
