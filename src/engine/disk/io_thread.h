#pragma once

#include <chrono>
#include <future>
#include <thread>
#include <utility>

namespace tokenmill {

/// A thread whose owner does not wait for a hung disk. Its work must own all that it uses.
class IoThread {
 public:
  template <typename Work>
  IoThread(Work work, std::chrono::milliseconds patience) : patience_(patience) {
    std::packaged_task<void()> task(std::move(work));
    ended_ = task.get_future();
    thread_ = std::thread(std::move(task));
  }
  IoThread(const IoThread&) = delete;
  IoThread& operator=(const IoThread&) = delete;

  ~IoThread() {
    if (ended_.wait_for(patience_) == std::future_status::ready) {
      thread_.join();
    } else {
      thread_.detach();
    }
  }

 private:
  std::chrono::milliseconds patience_;
  std::future<void> ended_;
  std::thread thread_;
};

}  // namespace tokenmill
