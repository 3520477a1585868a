#include "base/log.h"

#include <poll.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <string>

#include "base/log_queue.h"

namespace tokenmill {
namespace {

/// Never destroyed, as its thread may be stuck in a write when the program ends.
std::atomic<LogQueue*> log_queue = nullptr;

/// Not through stdio, whose lock a stuck write would keep from every other thread.
void write_standard_error(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(STDERR_FILENO, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = STDERR_FILENO, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

class LineSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t formatted;
    formatter_->format(message, formatted);
    std::string line(formatted.data(), formatted.size());
    if (message.level >= spdlog::level::warn && isatty(STDERR_FILENO) != 0) {
      line.insert(message.color_range_end, "\033[m")
          .insert(message.color_range_start, "\033[1;33m");
    }
    log_raw(line);
  }

  void flush_() override {}
};

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("tokenmill", std::make_shared<LineSink>());
    made.set_pattern("%Y-%m-%dT%H:%M:%S.%e %^%l%$ %v");
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err, spdlog::level::off};
  return kLevels.at(static_cast<size_t>(level));
}

}  // namespace

void set_log_level(LogLevel level) {
  logger().set_level(to_spdlog(level));
}

void queue_log() {
  constexpr size_t kMostWaitingBytes = size_t{1} << 20;
  if (log_queue == nullptr) log_queue = new LogQueue(write_standard_error, kMostWaitingBytes);
}

void flush_log() {
  if (LogQueue* queue = log_queue) queue->flush(std::chrono::seconds(2));
}

uint64_t dropped_log_lines() {
  LogQueue* queue = log_queue;
  return queue != nullptr ? queue->dropped() : 0;
}

void log_raw(std::string_view line) {
  if (LogQueue* queue = log_queue) {
    queue->post(line);
  } else {
    std::fwrite(line.data(), 1, line.size(), stderr);
  }
}

void log_line(LogLevel level, std::string_view message) {
  if (!logger().should_log(to_spdlog(level))) return;
  std::string line;
  for (const char c : message) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += c;
    }
  }
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace tokenmill
