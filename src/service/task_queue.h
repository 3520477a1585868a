#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tokenmill {

/// Threads for work that would hold up the connections. Tasks start in order, and must not throw.
class TaskQueue {
 public:
  TaskQueue() = default;
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  /// Finishes the tasks, unless start() was never called.
  ~TaskQueue();

  /// Tasks wait until this is called, once.
  void start(int threads);

  void post(std::function<void()> task);

  /// Whether any task is waiting or running.
  bool busy();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int running_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tokenmill
