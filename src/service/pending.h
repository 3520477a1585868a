#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>

#include "service/stream.h"

namespace tokenmill {

/// The part of a request in a Dispatcher that does not depend on what it yields.
class PendingTask {
 public:
  virtual ~PendingTask() = default;

  /// These two are the dispatcher's. poll() opens the request if need be, and is true at its end.
  virtual bool poll() = 0;
  virtual void close() = 0;
};

/// A stream that runs whether or not it is read, for readers that block. Thread-safe.
template <typename Item>
class Pending final : public PendingTask {
 public:
  /// `on_end` is called from the dispatcher's thread, unless the request was cancelled.
  Pending(std::function<StreamPtr<Item>()> open, Wake wake, std::function<void()> on_end)
      : open_(std::move(open)), wake_(std::move(wake)), on_end_(std::move(on_end)) {}

  /// Waits until next() would not block. False if `timeout` passed first.
  bool wait_for(std::chrono::milliseconds timeout) {
    // Longer waits would overflow the clock's nanoseconds.
    timeout = std::min<std::chrono::milliseconds>(timeout, std::chrono::years(100));
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, timeout, [this] { return ended_ || !items_.empty(); });
  }

  /// Waits for the next item. Empty after the last, or once cancelled. Throws ApiError, once.
  std::optional<Item> next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return ended_ || !items_.empty(); });
    if (items_.empty()) {
      if (error_) throw ApiError(*std::exchange(error_, std::nullopt));
      return std::nullopt;
    }
    Item item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  /// Drops what was not read.
  void cancel() {
    std::unique_lock lock(mutex_);
    items_.clear();
    error_.reset();
    if (std::exchange(ended_, true)) return;
    changed_.notify_all();
    lock.unlock();
    wake_();
  }

  // The stream is never touched under the lock, because the engine wakes while holding its own.
  bool poll() override {
    if (const std::lock_guard lock(mutex_); ended_) return true;
    std::vector<Item> items;
    std::optional<ApiError> error;
    bool last = true;
    try {
      if (open_) stream_ = std::exchange(open_, nullptr)();
      last = stream_->poll(items);
    } catch (const std::exception&) {
      error = current_api_error();
    }
    std::unique_lock lock(mutex_);
    if (ended_) return true;
    items_.insert(items_.end(), std::move_iterator(items.begin()), std::move_iterator(items.end()));
    error_ = std::move(error);
    ended_ = last;
    if (last || !items.empty()) changed_.notify_all();
    lock.unlock();
    if (last && on_end_) on_end_();
    return last;
  }

  void close() override {
    stream_.reset();
    open_ = nullptr;
    const std::lock_guard lock(mutex_);
    ended_ = true;
    changed_.notify_all();
  }

 private:
  std::function<StreamPtr<Item>()> open_;
  StreamPtr<Item> stream_;
  const Wake wake_;
  const std::function<void()> on_end_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Item> items_;  ///< An empty deque would cost every waiting request 600 bytes.
  std::optional<ApiError> error_;
  bool ended_ = false;
};

}  // namespace tokenmill
