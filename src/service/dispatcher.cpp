#include "service/dispatcher.h"

#include <deque>
#include <map>

namespace tokenmill {

struct Dispatcher::Inbox {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::pair<uint64_t, std::shared_ptr<PendingTask>>> waiting;
  std::vector<uint64_t> woken;
  bool stopping = false;
};

Dispatcher::Dispatcher(ServiceOptions options)
    : inbox_(std::make_shared<Inbox>()), service_(std::move(options)) {
  service_.load();
  thread_ = std::thread([this] { run(); });
}

Dispatcher::~Dispatcher() {
  {
    const std::lock_guard lock(inbox_->mutex);
    inbox_->stopping = true;
    inbox_->changed.notify_one();
  }
  thread_.join();
}

Wake Dispatcher::waker(uint64_t number) const {
  return [inbox = inbox_, number] {
    const std::lock_guard lock(inbox->mutex);
    inbox->woken.push_back(number);
    inbox->changed.notify_one();
  };
}

void Dispatcher::enqueue(uint64_t number, std::shared_ptr<PendingTask> task) {
  const std::lock_guard lock(inbox_->mutex);
  inbox_->waiting.emplace_back(number, std::move(task));
  inbox_->changed.notify_one();
}

void Dispatcher::run() {
  constexpr size_t kFewestOpen = 64;
  const size_t most_open = std::max<size_t>(
      kFewestOpen, 2 * service_.options.models.front().runtime.engine.max_num_seqs);
  std::map<uint64_t, std::shared_ptr<PendingTask>> open;
  const auto can_open = [&] { return !inbox_->waiting.empty() && open.size() < most_open; };
  std::unique_lock lock(inbox_->mutex);
  while (true) {
    inbox_->changed.wait(lock,
                         [&] { return inbox_->stopping || !inbox_->woken.empty() || can_open(); });
    if (inbox_->stopping) break;
    std::vector<uint64_t> woken = std::exchange(inbox_->woken, {});
    if (can_open()) {
      woken.push_back(open.insert(std::move(inbox_->waiting.front())).first->first);
      inbox_->waiting.pop_front();
    }
    lock.unlock();
    for (const uint64_t number : woken) {
      const auto found = open.find(number);
      if (found == open.end() || !found->second->poll()) continue;
      found->second->close();
      open.erase(found);
    }
    lock.lock();
  }
  open.insert(inbox_->waiting.begin(), inbox_->waiting.end());
  inbox_->waiting.clear();
  lock.unlock();
  for (const auto& [number, task] : open) task->close();
}

}  // namespace tokenmill
