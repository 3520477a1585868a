#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "service/api_error.h"

namespace tokenmill {

/// Asks a consumer to poll again. Any thread may call it, at any time; it is cheap.
using Wake = std::function<void()>;

/// Runs a task on another thread.
using Executor = std::function<void(std::function<void()>)>;

/// Results that come over time. One thread at a time polls it, and no call blocks or works for
/// long. Destroying it cancels whatever is left to do.
template <typename Item>
class Stream {
 public:
  virtual ~Stream() = default;

  /// Whether the request is past its checks. Throws what they refuse.
  virtual bool accepted() { return true; }

  /// Appends what is ready. True once there will be no more. After it throws, it is only destroyed.
  virtual bool poll(std::vector<Item>& out) = 0;
};

template <typename Item>
using StreamPtr = std::unique_ptr<Stream<Item>>;

/// A value that another thread makes. If this is destroyed first, `make` is dropped unrun.
template <typename Value>
class Deferred {
 public:
  /// Calls `wake` once the value is there. Without a `queue`, makes it at once.
  Deferred(const Executor& queue, std::function<Value()> make, Wake wake) {
    job_->make = std::move(make);
    if (!queue) {
      job_->run();
      return;
    }
    queue([weak = std::weak_ptr(job_), wake = std::move(wake)] {
      if (const std::shared_ptr<Job> wanted = weak.lock()) wanted->run();
      wake();
    });
  }

  /// Null until it is made. Throws ApiError if making it failed.
  Value* get() const {
    if (!job_->done) return nullptr;
    if (job_->error) throw ApiError(*job_->error);
    return &*job_->value;
  }

 private:
  struct Job {
    std::function<Value()> make;
    std::optional<Value> value;
    std::optional<ApiError> error;
    std::atomic<bool> done = false;  ///< Hands the members above to the consumer.

    void run() {
      try {
        value = std::exchange(make, nullptr)();
      } catch (const std::exception&) {
        error = current_api_error();
      }
      done = true;
    }
  };

  std::shared_ptr<Job> job_ = std::make_shared<Job>();
};

/// Acts as the stream that another thread makes.
template <typename Item>
class DeferredStream final : public Stream<Item> {
 public:
  DeferredStream(const Executor& queue, std::function<StreamPtr<Item>()> make, Wake wake)
      : made_(queue, std::move(make), std::move(wake)) {}

  bool accepted() override { return made_.get() != nullptr && (*made_.get())->accepted(); }
  bool poll(std::vector<Item>& out) override { return accepted() && (*made_.get())->poll(out); }

 private:
  Deferred<StreamPtr<Item>> made_;
};

}  // namespace tokenmill
