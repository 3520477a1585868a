#include "base/log.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <string>

#include "base/log_queue.h"
#include "base/timestamp.h"

namespace tokenmill {
namespace {

std::atomic<LogLevel> least_level = LogLevel::info;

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

/// The local time and the level.
std::string line_prefix(LogLevel level) {
  constexpr std::array kNames = {"debug", "info", "warning", "error", "off"};
  std::string name = kNames.at(static_cast<size_t>(level));
  if (level >= LogLevel::warning && isatty(STDERR_FILENO) != 0)
    name = "\033[1;33m" + name + "\033[m";
  return fmt::format("{} {} ", timestamp(localtime_r), name);
}

}  // namespace

void set_log_level(LogLevel level) {
  least_level = level;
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
  if (level < least_level) return;
  std::string line = line_prefix(level);
  for (const char c : message) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += c;
    }
  }
  log_raw(line + '\n');
}

}  // namespace tokenmill
