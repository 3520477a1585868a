#include "scheduler/block_pool.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tokenmill {

BlockPool::BlockPool(int blocks, PrefixIndex index, PrefixStore* store)
    : capacity_(blocks),
      most_resident_(blocks),
      most_held_(blocks),
      index_(std::move(index)),
      store_(store) {
  blocks_.reserve(blocks);
  free_.reserve(blocks);
}

void BlockPool::limit(int most_resident, int most_held) {
  most_resident_ = std::min(most_resident, capacity_);
  most_held_ = std::min(most_held, capacity_);
}

void BlockPool::shrink(int blocks, std::vector<BlockRange>& ranges) {
  ranges.clear();
  blocks = std::max(blocks, in_use_);
  if (resident_ <= blocks) return;
  for (; resident_ > blocks; --resident_) {
    const BlockId block = take_resident();
    blocks_[block].memory = Memory::leaving;
    first_released_ = std::min(first_released_, block);
  }
  // Whole runs, since a page that two blocks share can go only with both.
  const auto used = static_cast<BlockId>(blocks_.size());
  for (BlockId block = first_released_; block < used; ++block) {
    const BlockId first = block;
    bool is_new = false;
    for (; block < used && blocks_[block].memory != Memory::resident; ++block) {
      is_new |= std::exchange(blocks_[block].memory, Memory::released) == Memory::leaving;
    }
    if (is_new) ranges.push_back({first, block == used ? capacity_ : block});
  }
}

BlockId BlockPool::allocate(int count) {
  const BlockId first = take_one();
  BlockId last = first;
  for (int i = 1; i < count; ++i) {
    const BlockId block = take_one();
    blocks_[std::exchange(last, block)].next = block;
  }
  blocks_[first].holders = 1;
  blocks_[first].length = count;
  in_use_ += count;
  return first;
}

// Memory that is already touched goes first, and the cache gives way last.
BlockId BlockPool::take_one() {
  const bool may_grow = resident_ < (cached() > 0 ? most_resident_ : capacity_);
  return free_.empty() && may_grow ? take_untouched() : take_resident();
}

// The lowest, so that the blocks with memory stay together.
BlockId BlockPool::take_untouched() {
  const auto used = static_cast<BlockId>(blocks_.size());
  while (first_released_ < used && blocks_[first_released_].memory == Memory::resident) {
    ++first_released_;
  }
  if (first_released_ == used) blocks_.emplace_back();
  blocks_[first_released_].memory = Memory::resident;
  ++resident_;
  return first_released_++;
}

BlockId BlockPool::take_resident() {
  if (free_.empty()) {
    // Long shots keep a quarter of the cache, or one long prompt's would displace all the rest.
    evict(queue_of(Prospect::long_shot).blocks > queue_of(Prospect::good).blocks / 3);
  }
  const BlockId block = free_.back();
  free_.pop_back();
  return block;
}

void BlockPool::evict(bool long_shots_first) {
  BlockId victim = queue_of(Prospect::long_shot).oldest;
  const BlockId oldest_good = queue_of(Prospect::good).oldest;
  if (victim == kNoBlock || (!long_shots_first && oldest_good != kNoBlock)) victim = oldest_good;
  if (victim == kNoBlock) fail("more of the KV cache was promised than there is");
  forget(victim);
}

void BlockPool::hold(BlockId block) {
  if (blocks_[block].holders++ > 0) return;
  unlink(block);
  in_use_ += blocks_[block].length;
}

void BlockPool::release(BlockId block, Prospect prospect) {
  Block& released = blocks_[block];
  if (--released.holders > 0) return;
  in_use_ -= released.length;
  if (released.node == kNoNode) {
    free_chain(block);
    return;
  }
  Queue& queue = queue_of(prospect);
  released.prospect = prospect;
  released.older = queue.newest;
  released.newer = kNoBlock;
  (queue.newest == kNoBlock ? queue.oldest : blocks_[queue.newest].newer) = block;
  queue.newest = block;
  queue.blocks += released.length;
}

void BlockPool::cache(BlockId block, NodeId node, int slot) {
  blocks_[block].node = node;
  blocks_[block].slot = slot;
  index_.fill(node, slot, block);
}

void BlockPool::forget(BlockId block) {
  Block& forgotten = blocks_[block];
  if (forgotten.node == kNoNode) return;
  if (store_ != nullptr) store_->forget(block);
  index_.clear(std::exchange(forgotten.node, kNoNode), forgotten.slot);
  if (forgotten.holders > 0) return;
  unlink(block);
  free_chain(block);
}

void BlockPool::refresh(BlockId block, Prospect prospect) {
  hold(block);
  release(block, prospect);
}

void BlockPool::extend_path(Sequence& sequence) {
  std::vector<NodeId>& path = sequence.path;
  const NodeId parent = path.empty() ? kNoNode : path.back();
  const int depth = static_cast<int>(path.size());
  NodeId node = index_.find(parent, sequence, depth);
  if (node == kNoNode) {
    // It is mostly long shots that keep empty nodes alive.
    while (index_.is_full()) evict(true);
    node = index_.insert(parent, sequence, depth);
  }
  index_.pin(node);
  path.push_back(node);
}

void BlockPool::shorten_path(Sequence& sequence) {
  index_.unpin(sequence.path.back());
  sequence.path.pop_back();
}

void BlockPool::free_chain(BlockId block) {
  while (block != kNoBlock) {
    free_.push_back(block);
    block = std::exchange(blocks_[block], {}).next;
  }
}

void BlockPool::unlink(BlockId block) {
  const Block& links = blocks_[block];
  Queue& queue = queue_of(links.prospect);
  (links.older == kNoBlock ? queue.oldest : blocks_[links.older].newer) = links.newer;
  (links.newer == kNoBlock ? queue.newest : blocks_[links.newer].older) = links.older;
  queue.blocks -= links.length;
}

}  // namespace tokenmill
