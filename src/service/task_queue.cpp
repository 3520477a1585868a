#include "service/task_queue.h"

#include <utility>

namespace tokenmill {

void TaskQueue::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

bool TaskQueue::busy() {
  const std::lock_guard lock(mutex_);
  return running_ || !tasks_.empty();
}

void TaskQueue::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    running_ = true;
    lock.unlock();
    std::exchange(task, nullptr)();  // What the task holds is freed outside the lock too.
    lock.lock();
    running_ = false;
  }
}

}  // namespace tokenmill
