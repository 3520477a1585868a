#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

namespace tokenmill {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceAndNoWorkerTwiceAtATime) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> busy(threads);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(round % 23);
      pool.run(static_cast<int>(runs.size()), [&](int task, int worker) {
        runs[task] += ++busy.at(worker);
        --busy[worker];
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

TEST(ThreadPool, SleepingWorkersWakeAndASleepingCallerIsWoken) {
  constexpr std::chrono::milliseconds kLongerThanAnySpin(20);
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(kLongerThanAnySpin);
    std::atomic<int> started = 0;
    std::atomic<int> finished = 0;
    pool.run(3, [&](int /*task*/, int worker) {
      for (++started; started < 3;) std::this_thread::yield();
      if (worker != 0) std::this_thread::sleep_for(kLongerThanAnySpin);
      ++finished;
    });
    EXPECT_EQ(finished, 3);
  }
}

size_t threads_used(ThreadPool& pool) {
  std::vector<std::atomic<int>> tasks(pool.size());
  pool.run(8 * pool.size(), [&](int /*task*/, int worker) {
    ++tasks[worker];
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  return std::ranges::count_if(tasks, [](const std::atomic<int>& count) { return count > 0; });
}

TEST(ThreadPool, PoolsThatShareTheCoresDivideThemOnlyWhileBothWork) {
  // In a process of its own, since the setting lasts.
  const auto check = [] {
    ThreadPool::share_cores();
    ThreadPool one(4);
    ThreadPool other(4);
    std::atomic<bool> started = false;
    std::atomic<bool> released = false;
    std::thread rival([&] {
      other.run(2, [&](int /*task*/, int /*worker*/) {
        started = true;
        started.notify_one();
        released.wait(false);
      });
    });
    started.wait(false);
    const size_t beside_other = threads_used(one);
    released = true;
    released.notify_all();
    rival.join();
    while (threads_used(one) < 4) {
    }
    std::_Exit(static_cast<int>(beside_other > 2));
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tokenmill
