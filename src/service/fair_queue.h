#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "base/clock.h"

namespace tokenmill {

/// Each size has threads of its own, so a small task never waits behind a large one.
enum class TaskSize : uint8_t { small, large };

/// The threads that parse, render and tokenize, shared among tenants by the processor time that
/// each has used. A tenant's tasks of one size start in order. They must not throw.
class FairQueue {
 public:
  static constexpr int kThreadsPerSize = 2;

  struct Options {
    int tenants = 1;
    int threads_per_tenant = kThreadsPerSize;  ///< Of each size.
    /// These threads take their time from the kernels'. So while `others_wait` for the engine, a
    /// tenant gets `cores` on average, and may save up `burst` seconds.
    std::function<bool(int tenant)> others_wait;
    double cores = 0.25;
    double burst = 2;
  };

  explicit FairQueue(Options options);
  FairQueue(const FairQueue&) = delete;
  FairQueue& operator=(const FairQueue&) = delete;
  /// Finishes the tasks, unless start() was never called.
  ~FairQueue();

  /// Tasks wait until this is called, once.
  void start();

  void post(int tenant, TaskSize size, std::function<void()> task);

 private:
  struct Lane {
    std::list<std::function<void()>> tasks;
    int running = 0;
  };

  struct Tenant {
    std::array<Lane, 2> lanes;  ///< By size.
    double credit = 0;          ///< Seconds; negative when overdrawn.
    Instant credited;
  };

  struct Turn {
    int tenant = -1;         ///< None may start a task.
    bool held_back = false;  ///< Some tenant waits only for credit.
  };

  void refill(Tenant& tenant, Instant now) const;
  Turn next_turn(size_t size);
  void work(size_t size);

  const Options options_;
  std::mutex mutex_;
  std::array<std::condition_variable, 2> changed_;
  std::vector<Tenant> tenants_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tokenmill
