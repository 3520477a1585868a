#include "base/log_queue.h"

#include <fmt/core.h>

#include <utility>

namespace tokenmill {

LogQueue::LogQueue(std::function<void(std::string_view)> write, size_t most_bytes)
    : write_(std::move(write)),
      most_bytes_(most_bytes),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void LogQueue::post(std::string_view line) {
  const std::lock_guard lock(mutex_);
  if (waiting_.size() >= most_bytes_) {
    ++dropped_;
    return;
  }
  waiting_ += line;
  changed_.notify_all();
}

bool LogQueue::flush(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [this] { return waiting_.empty() && !writing_; });
}

uint64_t LogQueue::dropped() {
  const std::lock_guard lock(mutex_);
  return dropped_;
}

void LogQueue::run(const std::stop_token& stop) {
  uint64_t reported = 0;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !waiting_.empty(); })) {
    std::string lines = std::exchange(waiting_, {});
    if (const uint64_t missing = dropped_ - std::exchange(reported, dropped_); missing > 0) {
      lines += fmt::format("dropped {} log lines, as standard error was not read\n", missing);
    }
    writing_ = true;
    lock.unlock();
    write_(lines);
    lock.lock();
    writing_ = false;
    changed_.notify_all();
  }
}

}  // namespace tokenmill
