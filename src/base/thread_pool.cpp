#include "base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <system_error>

#include "base/error.h"

namespace tokenmill {
namespace {

using std::chrono::microseconds;

// Longer than the gap between two steps, so that a busy engine never pays for a wake-up.
constexpr microseconds kWorkerSpin(1000);
// Longer than a task. Past it the task's worker has lost its core, and can have the caller's.
constexpr microseconds kCallerSpin(300);
// A pool that shares the cores counts as busy for longer than the gap between two steps.
constexpr microseconds kBusyAfterRun(20'000);
constexpr microseconds kShareInterval(2000);

struct SharingPools {
  std::mutex mutex;
  bool is_open = false;
  std::vector<const ThreadPool*> pools;
};

SharingPools& sharing_pools() {
  // Never deleted: a pool may outlive the static objects of the program that hosts it.
  static auto* const kPools = new SharingPools();
  return *kPools;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <typename Condition>
bool spin_until(const Condition& holds, microseconds patience) {
  if (holds()) return true;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  do {
    for (int i = 0; i < 256; ++i) {
      relax();
      if (holds()) return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

void ThreadPool::share_cores() {
  const std::lock_guard lock(sharing_pools().mutex);
  sharing_pools().is_open = true;
}

ThreadPool::ThreadPool(int threads) : share_(threads), size_(threads) {
  for (int worker = 1; worker < threads; ++worker) {
    try {
      workers_.emplace_back([this, worker] { work(worker); });
    } catch (const std::system_error& error) {
      stop();
      fail("cannot start {} threads ({}); lower --threads", threads, error.what());
    }
  }
  SharingPools& sharing = sharing_pools();
  const std::lock_guard lock(sharing.mutex);
  shares_cores_ = sharing.is_open;
  if (shares_cores_) sharing.pools.push_back(this);
}

ThreadPool::~ThreadPool() {
  stop();
  const std::lock_guard lock(sharing_pools().mutex);
  std::erase(sharing_pools().pools, this);
}

void ThreadPool::bind_workers(const cpu_set_t& processors) {
  for (std::thread& worker : workers_) {
    pthread_setaffinity_np(worker.native_handle(), sizeof(processors), &processors);
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  share_ = size_;
  share_.notify_all();
  ++wake_signal_;
  wake_signal_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_erased(int count, const void* task, Invoke invoke) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) invoke(task, index, 0);
    return;
  }
  if (shares_cores_) update_share();
  count_ = count;
  task_ = task;
  invoke_ = invoke;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_ = count;
  if (sleepers_ > 0) {
    ++wake_signal_;
    wake_signal_.notify_all();
  }
  claim_tasks(0);
  wait_for_tasks();
  if (shares_cores_) busy_until_.store(steady_now() + kBusyAfterRun, std::memory_order_relaxed);
}

void ThreadPool::update_share() {
  busy_until_.store(Instant::max(), std::memory_order_relaxed);
  const Instant now = steady_now();
  if (now < next_share_) return;
  next_share_ = now + kShareInterval;
  const std::lock_guard lock(sharing_pools().mutex);
  const auto busy = std::ranges::count_if(sharing_pools().pools, [now](const ThreadPool* pool) {
    return pool->busy_until_.load(std::memory_order_relaxed) > now;
  });
  const int share = std::max(1, size_ / static_cast<int>(busy));
  if (share_.exchange(share) < share) share_.notify_all();
}

void ThreadPool::claim_tasks(int worker) {
  // A claimed task keeps run() from returning, so the job's fields are stable once a claim holds.
  int finished = 0;
  while (unclaimed_.load(std::memory_order_relaxed) > 0) {
    const int left = unclaimed_.fetch_sub(1, std::memory_order_acquire);
    if (left <= 0) break;
    invoke_(task_, count_ - left, worker);
    ++finished;
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished && caller_asleep_) {
    unfinished_.notify_one();
  }
}

void ThreadPool::wait_for_tasks() {
  if (spin_until([&] { return unfinished_ == 0; }, kCallerSpin)) return;
  caller_asleep_ = true;
  for (int left = unfinished_; left != 0; left = unfinished_) unfinished_.wait(left);
  caller_asleep_ = false;
}

void ThreadPool::work(int worker) {
  const auto wanted = [&] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    if (const int share = share_; worker >= share) {
      share_.wait(share);
      continue;
    }
    if (!spin_until(wanted, kWorkerSpin)) {
      const int signal = wake_signal_;
      ++sleepers_;
      if (!wanted()) wake_signal_.wait(signal);
      --sleepers_;
    }
    if (worker < share_) claim_tasks(worker);
  }
}

}  // namespace tokenmill
