#pragma once

#include <memory>
#include <string>
#include <thread>

#include "service/pending.h"
#include "service/service.h"

namespace tokenmill {

/// Runs a service for callers inside the process: the libraries and batch jobs. Thread-safe.
class Dispatcher {
 public:
  struct Options {
    size_t input_bytes = 0;
    std::string id;                ///< Names the reply. Default: a random one.
    std::function<void()> on_end;  ///< It must not block or throw.
  };

  /// Loads the models, or throws.
  explicit Dispatcher(ServiceOptions options);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  /// Cancels what is unfinished.
  ~Dispatcher();

  /// Never blocks. `make` runs on a worker. Requests are opened in order, only as many at a time
  /// as keep the engine busy, so that one which waits costs little more than its text.
  template <typename Item>
  std::shared_ptr<Pending<Item>> start(std::function<StreamPtr<Item>(Service&, Call&)> make,
                                       Options options) {
    const uint64_t number = ++started_;
    const Wake wake = waker(number);
    auto open = [this, wake, make = std::move(make), id = std::move(options.id),
                 bytes = options.input_bytes]() mutable {
      const auto call = std::make_shared<Call>(id, wake);
      service_.assign_queues(*call, bytes);
      return std::make_unique<DeferredStream<Item>>(
          call->queue, [this, call, make = std::move(make)] { return make(service_, *call); },
          wake);
    };
    auto pending =
        std::make_shared<Pending<Item>>(std::move(open), wake, std::move(options.on_end));
    enqueue(number, pending);
    return pending;
  }

 private:
  struct Inbox;

  Wake waker(uint64_t number) const;
  void enqueue(uint64_t number, std::shared_ptr<PendingTask> task);
  void run();

  const std::shared_ptr<Inbox> inbox_;  ///< Wakes may outlive this.
  Service service_;
  std::atomic<uint64_t> started_ = 0;
  std::thread thread_;
};

}  // namespace tokenmill
