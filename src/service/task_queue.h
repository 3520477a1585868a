#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace tokenmill {

/// A thread for work that would hold up the connections. Tasks run in order, and must not throw.
/// Destruction finishes them.
class TaskQueue {
 public:
  void post(std::function<void()> task);

  /// Whether any task is waiting or running.
  bool busy();

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> tasks_;
  bool running_ = false;
  std::jthread thread_{[this](const std::stop_token& stop) { work(stop); }};
};

}  // namespace tokenmill
