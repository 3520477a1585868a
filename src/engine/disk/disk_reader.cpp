#include "engine/disk/disk_reader.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "engine/disk/prefix_folder.h"

namespace tokenmill {

struct DiskReader::Task {
  EntryNames names;
  Restore restore;  ///< A copy, whose results change only under the queue's lock.
  int searched = 0;
  bool is_over = false;  ///< Done, cancelled or given up.
};

struct DiskReader::Queue {
  // A disk that is slower than this is no better than computing.
  static constexpr double kLeastBytesPerSecond = 16 << 20;
  static constexpr double kMostSecondsPerFile = 0.002;

  Queue(std::shared_ptr<DiskContext> shared, std::function<void()> callback)
      : context(std::move(shared)), on_done(std::move(callback)) {}

  void run() {
    std::unique_lock lock(mutex);
    while (true) {
      is_busy = false;
      changed.wait(lock, [&] { return is_closed || !tasks.empty(); });
      if (is_closed) return;
      const std::shared_ptr<Task> task = std::move(tasks.front());
      tasks.pop_front();
      if (task->is_over) continue;
      is_busy = true;
      lock.unlock();
      const bool goes_on = advance(*task);
      lock.lock();
      if (goes_on) {
        tasks.push_back(task);
      } else if (!std::exchange(task->is_over, true)) {
        on_done();
      }
    }
  }

  /// False if the task has ended.
  bool advance(Task& task) {
    try {
      if (!PrefixFolder::exists(context->options.folder)) return false;
      const PrefixFolder folder(context->options.folder);
      return task.restore.stage == Restore::Stage::searching ? search_some(task, folder)
                                                             : read_entry(task, folder);
    } catch (const std::exception& error) {
      context->report(error.what());
      return false;
    }
  }

  bool search_some(Task& task, const PrefixFolder& folder) {
    constexpr int kIndicesInTurn = 64;
    const int state_slot = context->state_slot();
    Restore& restore = task.restore;
    std::vector<uint8_t> found(state_slot + 1);
    for (int turn = 0; turn < kIndicesInTurn; ++turn) {
      const int index = restore.first + task.searched;
      if (index == restore.end) return false;
      const auto has = [&](int slot) { return folder.has(task.names.name(index, slot)); };
      for (int group = 0; group < state_slot; ++group) {
        found[group] = has(group) ? 1 : 0;
        if (found[group] == 0 && context->layout.windows[group] == 0) return false;
      }
      found[state_slot] = context->layout.state_blocks > 0 && has(state_slot) ? 1 : 0;
      const std::lock_guard lock(mutex);
      if (task.is_over) return false;
      restore.found.insert(restore.found.end(), found.begin(), found.end());
      ++task.searched;
      earn(kMostSecondsPerFile * (state_slot + 1));
    }
    return true;
  }

  bool read_entry(Task& task, const PrefixFolder& folder) {
    Restore& restore = task.restore;
    const auto entry = context->first_entry(std::span(restore.blocks).subspan(restore.filled));
    const auto copy = [&](std::span<const std::byte> from, std::span<std::byte> to) {
      const std::lock_guard lock(mutex);
      if (task.is_over) return false;
      std::ranges::copy(from, to.begin());
      earn(static_cast<double>(from.size()) / kLeastBytesPerSecond);
      return true;
    };
    const EntryName name = task.names.name(entry[0].index, entry[0].slot);
    if (!folder.read(name, context->pieces_of(entry), copy)) return false;
    context->read_bytes += entry.size() * context->block_bytes();
    const std::lock_guard lock(mutex);
    earn(kMostSecondsPerFile);
    restore.filled += entry.size();
    return restore.filled < restore.blocks.size();
  }

  /// Work that is done puts the deadline off, but never further than the patience from now.
  void earn(double seconds) {
    deadline = std::min(seconds_after(deadline, seconds), steady_now() + context->options.patience);
  }

  const std::shared_ptr<DiskContext> context;
  const std::function<void()> on_done;
  std::mutex mutex;  ///< Also held while a block is written.
  std::condition_variable changed;
  std::deque<std::shared_ptr<Task>> tasks;
  Instant deadline;
  bool is_busy = false;
  bool is_closed = false;
};

DiskReader::DiskReader(const std::shared_ptr<DiskContext>& context, std::function<void()> on_done)
    : queue_(std::make_shared<Queue>(context, std::move(on_done))),
      thread_([queue = queue_] { queue->run(); }, context->options.patience) {}

DiskReader::~DiskReader() {
  const std::lock_guard lock(queue_->mutex);
  for (const auto& [sequence, task] : awaited_) task->is_over = true;
  queue_->is_closed = true;
  queue_->changed.notify_one();
}

bool DiskReader::is_available() const {
  const Instant now = steady_now();
  const std::lock_guard lock(queue_->mutex);
  const bool hangs = queue_->is_busy && now > queue_->deadline;
  return now >= rests_until_ && !hangs;
}

void DiskReader::start(Sequence& sequence) {
  const Restore& restore = *sequence.restore;
  const auto task =
      std::make_shared<Task>(Task{{queue_->context->identity, sequence, restore.end}, restore});
  awaited_.emplace_back(&sequence, task);
  const std::lock_guard lock(queue_->mutex);
  if (!queue_->is_busy && queue_->tasks.empty()) {
    queue_->deadline = steady_now() + queue_->context->options.patience;
  }
  queue_->tasks.push_back(task);
  queue_->changed.notify_one();
}

void DiskReader::cancel(Sequence& sequence) {
  const std::lock_guard lock(queue_->mutex);
  std::erase_if(awaited_, [&](const auto& awaited) {
    if (awaited.first != &sequence) return false;
    awaited.second->is_over = true;
    return true;
  });
}

void DiskReader::collect() {
  if (awaited_.empty()) return;
  const Instant now = steady_now();
  bool gave_up = false;
  {
    const std::lock_guard lock(queue_->mutex);
    std::erase_if(awaited_, [&](const auto& awaited) {
      Task& task = *awaited.second;
      if (!task.is_over && now <= queue_->deadline) return false;
      gave_up |= !std::exchange(task.is_over, true);
      Restore& restore = *awaited.first->restore;
      if (restore.stage == Restore::Stage::searching) {
        restore.stage = Restore::Stage::found;
        restore.end = restore.first + task.searched;
        restore.found = task.restore.found;
      } else {
        restore.stage = Restore::Stage::read;
        restore.filled = task.restore.filled;
      }
      return true;
    });
  }
  if (!gave_up) return;
  rests_until_ = now + 15 * queue_->context->options.patience;
  queue_->context->report("the disk is too slow");
}

}  // namespace tokenmill
