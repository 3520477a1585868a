#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace tokenmill {

/// Writes lines on a thread of its own, so that a reader who stops holds up nobody. Thread-safe.
class LogQueue {
 public:
  /// Lines are dropped while `most_bytes` wait for `write`. Destruction waits for it too.
  LogQueue(std::function<void(std::string_view)> write, size_t most_bytes);

  /// `line` has its own end.
  void post(std::string_view line);

  /// False if lines are still unwritten after `patience`.
  bool flush(std::chrono::milliseconds patience);

  uint64_t dropped();

 private:
  void run(const std::stop_token& stop);

  const std::function<void(std::string_view)> write_;
  const size_t most_bytes_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::string waiting_;
  uint64_t dropped_ = 0;
  bool writing_ = false;
  std::jthread thread_;
};

}  // namespace tokenmill
