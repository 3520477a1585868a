#include "engine/disk/disk_writer.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "engine/disk/prefix_folder.h"

namespace tokenmill {

struct DiskWriter::Queue {
  /// Past this many tokens in waiting offers, a few bytes each, further ones are dropped.
  static constexpr size_t kMostTokens = size_t{4} << 20;

  explicit Queue(std::shared_ptr<DiskContext> shared)
      : context(std::move(shared)), generations(context->blocks) {}

  void run() {
    attempt([&](const PrefixFolder& folder) { folder.trim(context->options.bytes); });
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_closed || !offers.empty(); });
      if (is_closed) return;
      Offer& offer = offers.front();
      lock.unlock();
      attempt([&](const PrefixFolder& folder) { write(offer, folder); });
      lock.lock();
      tokens -= offer.names.tokens();
      offers.pop_front();
      changed.notify_all();
    }
  }

  template <typename Work>
  void attempt(const Work& work) const {
    try {
      // Removing the folder is how a running server's cache is cleared.
      const std::error_code error = PrefixFolder::create(context->options.folder);
      if (error) throw std::system_error(error, context->options.folder);
      work(PrefixFolder(context->options.folder));
    } catch (const std::exception& error) {
      context->report(error.what());
    }
  }

  void write(Offer& offer, const PrefixFolder& folder) {
    const PrefixFolder::Time now = std::chrono::system_clock::now();
    for (size_t at = 0; at < offer.blocks.size() && !is_closed;) {
      const auto entry = context->first_entry(std::span(offer.blocks).subspan(at));
      const auto copy = [&, generation = offer.generations[at]](std::span<const std::byte> from,
                                                                std::span<std::byte> to) {
        const std::lock_guard lock(mutex);
        if (is_closed || generations[entry[0].block] != generation) return false;
        std::ranges::copy(from, to.begin());
        return true;
      };
      at += entry.size();
      const EntryName name = offer.names.name(entry[0].index, entry[0].slot);
      // Later blocks count as older, so that a prefix is evicted from its end.
      const PrefixFolder::Time time = now - std::chrono::microseconds(entry[0].index);
      if (folder.touch(name, time) || !copy({}, {})) continue;
      if (folder.write(name, context->pieces_of(entry), copy, time, context->options.bytes)) {
        context->written_bytes += entry.size() * context->block_bytes();
      }
    }
  }

  const std::shared_ptr<DiskContext> context;
  std::mutex mutex;  ///< Also held while a block is read.
  std::condition_variable changed;
  std::deque<Offer> offers;  ///< The first is being written.
  size_t tokens = 0;
  std::vector<uint32_t> generations;  ///< How often each block has left the cache.
  std::atomic<bool> is_closed = false;
};

DiskWriter::DiskWriter(const std::shared_ptr<DiskContext>& context)
    : queue_(std::make_shared<Queue>(context)),
      thread_([queue = queue_] { queue->run(); }, context->options.patience) {}

DiskWriter::~DiskWriter() {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait_for(lock, 5 * queue_->context->options.patience,
                           [&] { return queue_->offers.empty(); });
  queue_->is_closed = true;
  queue_->changed.notify_all();
}

void DiskWriter::offer(const Sequence& sequence, std::vector<StoredBlock> blocks) {
  Offer offer{{queue_->context->identity, sequence, blocks.back().index + 1}, std::move(blocks)};
  offer.generations.reserve(offer.blocks.size());
  // Only this thread changes them.
  for (const StoredBlock& stored : offer.blocks) {
    offer.generations.push_back(queue_->generations[stored.block]);
  }
  offers_.push_back(std::move(offer));
}

void DiskWriter::forget(BlockId block) {
  const std::lock_guard lock(queue_->mutex);
  ++queue_->generations[block];
}

void DiskWriter::hand_over() {
  const std::lock_guard lock(queue_->mutex);
  for (Offer& offer : offers_) {
    if (queue_->tokens > Queue::kMostTokens) break;
    queue_->tokens += offer.names.tokens();
    queue_->offers.push_back(std::move(offer));
  }
  offers_.clear();
  queue_->changed.notify_all();
}

}  // namespace tokenmill
