#pragma once

#include <span>

#include "base/batch.h"
#include "scheduler/block_pool.h"
#include "scheduler/options.h"
#include "scheduler/sequence.h"

namespace tokenmill {

/// Gives sequences their block tables and recurrent states, and shares what they have computed
/// between those with a common prefix. Only construction, prepare() and lists for a store allocate.
class CacheManager {
 public:
  explicit CacheManager(const SchedulerOptions& options);

  /// Blocks that some sequence holds.
  int in_use() const { return pool_.in_use(); }
  int available() const { return pool_.available(); }
  /// For fitting it to the free memory.
  BlockPool& pool() { return pool_; }

  /// Makes room in the tables of a sequence that never passes `max_length`.
  void prepare(Sequence& sequence, int max_length) const;

  /// The furthest position from which the cache lets the sequence go on; at least `computed`.
  /// Notes where it parts from what is cached. What a search has `stored` counts as cached.
  int find_hit(Sequence& sequence, const Restore* stored = nullptr) const;

  /// The most by which adopt() raises the sum of the blocks in use and those owed to the sequence.
  int cost_of_hit(const Sequence& sequence, int hit) const;

  /// Advances `computed` to what find_hit() gave.
  void adopt(Sequence& sequence, int hit);

  /// The same for a hit that a store has a part in. Returns new blocks for the store to fill.
  std::vector<StoredBlock> adopt_stored(Sequence& sequence, int hit);

  /// Caches those of them that have been filled.
  void publish_stored(const Sequence& sequence, std::span<const StoredBlock> blocks);

  /// The cached blocks that later requests are likely to need, to go on from the sequence.
  std::vector<StoredBlock> worth_storing(const Sequence& sequence) const;

  /// The most blocks beyond its present ones that the sequence holds on its way to position `end`.
  /// No single step takes more.
  int blocks_owed(const Sequence& sequence, int end) const;

  /// The blocks that add_rows() takes.
  int blocks_for_rows(const Sequence& sequence, int end) const;

  /// Where rows from `first` to `end` should stop instead, to leave a checkpoint.
  int chunk_end(const Sequence& sequence, int first, int end) const;

  /// The longest draft that the sequence's state can take back.
  int longest_draft(const Sequence& sequence) const;

  /// Appends the rows from `first` to `end` to the batch, and takes blocks for them. Those that the
  /// step will fill with known tokens are cached at once, since a row may attend to what another
  /// row of its step writes.
  void add_rows(Sequence& sequence, int first, int end, Batch& batch);

  /// Appends the row of the sequence's branch, which takes a block for each group. `trunk` is the
  /// sequence's own place in the batch.
  void add_branch(Sequence& sequence, int trunk, Batch& batch);

  /// Keeps those blocks in place of the sequence's own if the branch was taken, and ends it.
  void settle_branch(Sequence& sequence);

  /// Sets `computed` to `end`, trades full blocks for equal ones that were already cached, and
  /// gives up those that the windows have passed.
  void finish_rows(Sequence& sequence, int end);

  /// Whether finished rows have left the state where a checkpoint is wanted.
  static bool is_at_checkpoint(const Sequence& sequence);

  /// Leaves the state to the cache. The sequence is then owed another.
  void keep_checkpoint(Sequence& sequence);

  /// The same for a sequence that is about to be released, if it stands where that is of use.
  void keep_last_checkpoint(Sequence& sequence);

  /// Takes out of the cache what add_rows() put there, for rows that were never computed. The
  /// sequence must be released next.
  void abandon_rows(Sequence& sequence);

  /// Gives up the blocks that hold nothing before `position`, which is at least `computed`.
  void release_from(Sequence& sequence, int position);

  void release_all(Sequence& sequence);

 private:
  int groups() const { return static_cast<int>(layout_.windows.size()); }
  int state_slot() const { return groups(); }

  /// Block `index` of each group.
  std::span<BlockId> blocks_at(Sequence& sequence, int index) const;
  BlockId checkpoint_at(const Sequence& sequence, int position) const;
  BlockId cached_at(NodeId node, int slot) const;
  /// The node of the sequence's block `index`, after `parent` for the one before; or kNoNode.
  NodeId next_node(NodeId parent, const Sequence& sequence, int index) const;
  void list_chain(StoredBlock first, std::vector<StoredBlock>& list) const;
  int next_checkpoint(const Sequence& sequence) const;
  int table_blocks_owed(int computed, int table_length, int end) const;

  void publish(Sequence& sequence, int index, bool may_trade);
  void list_tables(const Sequence& sequence, int end, Batch& batch) const;
  Batch::State plan_state(Sequence& sequence, int end, Batch& batch);
  void release_passed(Sequence& sequence, int group, int since);
  void release_checkpoint(Sequence& sequence);
  void drop_state(Sequence& sequence);
  void refresh_landmarks(Sequence& sequence, int index);

  CacheLayout layout_;
  int max_rows_;
  bool prefix_caching_;
  BlockPool pool_;
};

}  // namespace tokenmill
