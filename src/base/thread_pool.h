#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/clock.h"

namespace tokenmill {

/// Persistent workers that claim tasks one at a time. The caller of run() is worker 0, and it waits
/// for tasks, not for workers: one that lost its core between tasks delays nobody.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Pools that are made from now on share the cores: while N of them are at work, each uses an Nth
  /// of its threads. Not for ranks, whose pools have cores of their own.
  static void share_cores();

  int size() const { return size_; }

  /// Confines every worker but the caller to these processors.
  void bind_workers(const cpu_set_t& processors);

  /// Calls `task(index, worker)` for each index below `count`, started in ascending order, and
  /// returns when all are done. Allocates nothing. Tasks must not throw; one caller at a time.
  template <typename Task>
  void run(int count, const Task& task) {
    run_erased(count, &task, [](const void* erased, int index, int worker) {
      (*static_cast<const Task*>(erased))(index, worker);
    });
  }

 private:
  using Invoke = void (*)(const void* task, int index, int worker);

  void run_erased(int count, const void* task, Invoke invoke);
  void update_share();
  void claim_tasks(int worker);
  void wait_for_tasks();
  void work(int worker);
  void stop();

  // What the caller publishes shares a cache line, so a worker fetches it in one transfer.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  int count_ = 0;
  const void* task_ = nullptr;
  Invoke invoke_ = nullptr;

  alignas(64) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> caller_asleep_ = false;

  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<int> wake_signal_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> share_;  ///< Workers from this number on rest.
  int size_;
  bool shares_cores_ = false;
  std::vector<std::thread> workers_;

  alignas(64) std::atomic<Instant> busy_until_ = Instant();  ///< For the pools that share.
  Instant next_share_;
};

}  // namespace tokenmill
