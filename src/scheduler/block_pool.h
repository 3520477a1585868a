#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/block_range.h"
#include "scheduler/prefix_index.h"
#include "scheduler/prefix_store.h"

namespace tokenmill {

/// How likely it is that a cached block will be asked for again.
enum class Prospect : uint8_t { good, long_shot };

/// Hands out blocks and counts their holders. A cached block that nobody holds stays in the index
/// until its memory is needed. Blocks that are allocated together form a chain, which goes by the
/// id of its first and is held, cached and evicted as one. Only construction allocates.
class BlockPool {
 public:
  /// `store`, if given, is told of each block that leaves the cache.
  BlockPool(int blocks, PrefixIndex index, PrefixStore* store = nullptr);

  /// Blocks that some sequence holds.
  int in_use() const { return in_use_; }
  /// Negative if the limit was lowered under the blocks in use.
  int available() const { return most_held_ - in_use_; }
  int capacity() const { return capacity_; }
  /// Blocks that have been used and not given back, and so take memory.
  int resident() const { return resident_; }
  const PrefixIndex& index() const { return index_; }

  /// From now on the cache gives way rather than let more than `most_resident` blocks take memory,
  /// and only `most_held` count as available.
  void limit(int most_resident, int most_held);

  /// Gives up free and then cached blocks until at most `blocks` are resident, or only held ones.
  /// `ranges` become the longest runs of blocks without an owner that include those.
  void shrink(int blocks, std::vector<BlockRange>& ranges);

  /// A chain of `count` blocks with one holder. It may pass the limit, but not the capacity.
  BlockId allocate(int count);
  BlockId next_in_chain(BlockId block) const { return blocks_[block].next; }

  void hold(BlockId block);
  void release(BlockId block, Prospect prospect);
  bool is_held(BlockId block) const { return blocks_[block].holders > 0; }

  /// Puts a held block into an empty slot.
  void cache(BlockId block, NodeId node, int slot);

  /// Takes a block out of the cache, if it is there.
  void forget(BlockId block);

  /// Counts a cached block as just used.
  void refresh(BlockId block, Prospect prospect);

  /// Adds the node of the sequence's next block to its path, and makes it if it is new.
  void extend_path(Sequence& sequence);
  void shorten_path(Sequence& sequence);

 private:
  enum class Memory : uint8_t { resident, leaving, released };

  struct Block {
    int holders = 0;
    int length = 1;  ///< Of the chain that it starts.
    BlockId next = kNoBlock;
    NodeId node = kNoNode;  ///< Where it is cached.
    int slot = 0;
    Prospect prospect = Prospect::good;
    Memory memory = Memory::resident;
    BlockId older = kNoBlock;  ///< Neighbours in its queue.
    BlockId newer = kNoBlock;
  };

  /// Cached blocks that nobody holds, in order of last use.
  struct Queue {
    BlockId oldest = kNoBlock;
    BlockId newest = kNoBlock;
    int blocks = 0;
  };

  Queue& queue_of(Prospect prospect) { return queues_[static_cast<size_t>(prospect)]; }
  int cached() const { return queues_[0].blocks + queues_[1].blocks; }
  BlockId take_one();
  BlockId take_untouched();
  BlockId take_resident();
  void evict(bool long_shots_first);
  void free_chain(BlockId block);
  void unlink(BlockId block);

  int capacity_;
  int most_resident_;
  int most_held_;
  int in_use_ = 0;
  int resident_ = 0;
  BlockId first_released_ = 0;  ///< No block before it is released.
  std::vector<Block> blocks_;   ///< Those that have ever been used.
  std::vector<BlockId> free_;   ///< Resident, and neither held nor cached.
  std::array<Queue, 2> queues_;
  PrefixIndex index_;
  PrefixStore* store_;
};

}  // namespace tokenmill
