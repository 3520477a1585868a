#include "scheduler/cache_manager.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/cache_needs.h"

namespace tokenmill {
namespace {

/// How far behind a window its blocks stay cached, for a request that parts from this one there.
/// Without a limit, one long sequence would touch as much memory as if it had no window.
constexpr int kTrailBlocks = 2048 / kBlockTokens;

PrefixIndex index_for(const SchedulerOptions& options) {
  const std::vector<int>& windows = options.layout.windows;
  // Some to spare for nodes whose blocks are gone, but which lead to others.
  size_t nodes = size_t{2} * options.kv_blocks;
  const auto holds_all = [&](int window) { return window == 0 || window >= options.context; };
  if (std::ranges::none_of(windows, holds_all)) {
    // A running sequence's path is then longer than anything it holds.
    const size_t sequences = std::min(options.max_sequences, options.kv_blocks);
    nodes += sequences * blocks_for(options.context);
  }
  const int slots = static_cast<int>(windows.size()) + 1;
  return {options.prefix_caching ? nodes : 1, slots, options.hash_seed};
}

Prospect good_if(bool likely) {
  return likely ? Prospect::good : Prospect::long_shot;
}

}  // namespace

CacheManager::CacheManager(const SchedulerOptions& options)
    : layout_(options.layout),
      max_rows_(options.max_rows),
      prefix_caching_(options.prefix_caching),
      pool_(options.kv_blocks, index_for(options), options.store) {}

void CacheManager::prepare(Sequence& sequence, int max_length) const {
  sequence.blocks.reserve(layout_.windows.size() * blocks_for(max_length));
  sequence.path.reserve(blocks_for(max_length));
  sequence.branch_blocks.reserve(groups());
}

std::span<BlockId> CacheManager::blocks_at(Sequence& sequence, int index) const {
  return std::span(sequence.blocks).subspan(index * layout_.windows.size(), groups());
}

BlockId CacheManager::checkpoint_at(const Sequence& sequence, int position) const {
  return pool_.index().block(sequence.path[position / kBlockTokens - 1], state_slot());
}

BlockId CacheManager::cached_at(NodeId node, int slot) const {
  return node == kNoNode ? kNoBlock : pool_.index().block(node, slot);
}

NodeId CacheManager::next_node(NodeId parent, const Sequence& sequence, int index) const {
  return parent == kNoNode && index > 0 ? kNoNode : pool_.index().find(parent, sequence, index);
}

int CacheManager::find_hit(Sequence& sequence, const Restore* stored) const {
  int hit = sequence.computed;
  if (!prefix_caching_) return hit;
  const int first = sequence.computed / kBlockTokens;
  NodeId node = first == 0 ? kNoNode : sequence.path[first - 1];
  int64_t clear_from = 0;  // The first position whose windows have no block missing.
  for (int i = first; i < sequence.next_logit / kBlockTokens; ++i) {
    const NodeId parent = std::exchange(node, next_node(node, sequence, i));
    if (node == kNoNode && (stored == nullptr || i >= stored->end)) {
      // A store does not say whether another sequence goes on from here, so one may.
      if (i * kBlockTokens > hit && (parent == kNoNode || pool_.index().has_children(parent))) {
        sequence.landmarks.note_fork(i * kBlockTokens, sequence.computed);
      }
      break;
    }
    const auto has = [&](int slot) {
      return cached_at(node, slot) != kNoBlock || (stored != nullptr && stored->has(i, slot));
    };
    const int end = (i + 1) * kBlockTokens;
    for (int group = 0; group < groups(); ++group) {
      if (has(group)) continue;
      const int window = layout_.windows[group];
      const int64_t reach = window == 0 ? std::numeric_limits<int>::max() : window - 1;
      clear_from = std::max(clear_from, end + reach);
    }
    if (end >= clear_from && (layout_.state_blocks == 0 || has(state_slot()))) hit = end;
  }
  return hit;
}

int CacheManager::cost_of_hit(const Sequence& sequence, int hit) const {
  int cost = table_blocks_owed(hit, hit / kBlockTokens, sequence.known()) -
             table_blocks_owed(sequence.computed, sequence.table_length, sequence.known());
  const int first = sequence.computed / kBlockTokens;
  NodeId node = first == 0 ? kNoNode : sequence.path[first - 1];
  const auto is_held = [&](int slot) {
    const BlockId block = cached_at(node, slot);
    return block != kNoBlock && pool_.is_held(block);
  };
  for (int i = first; i < hit / kBlockTokens; ++i) {
    node = next_node(node, sequence, i);
    for (int group = 0; group < groups(); ++group) {
      if (i >= first_block_seen(layout_.windows[group], hit) && !is_held(group)) ++cost;
    }
  }
  if (layout_.state_blocks > 0 && !is_held(state_slot())) cost += layout_.state_blocks;
  return cost;
}

void CacheManager::adopt(Sequence& sequence, int hit) {
  if (hit == sequence.computed) return;
  const int begin = sequence.computed;
  release_from(sequence, begin / kBlockTokens * kBlockTokens);
  const int first = std::exchange(sequence.table_length, hit / kBlockTokens);
  while (std::cmp_less(sequence.path.size(), sequence.table_length)) pool_.extend_path(sequence);
  sequence.blocks.resize(layout_.windows.size() * sequence.table_length, kNoBlock);
  sequence.computed = sequence.landmarks.resumed = sequence.landmarks.anchor = hit;
  for (int group = 0; group < groups(); ++group) {
    release_passed(sequence, group, begin);
    const int seen = first_block_seen(layout_.windows[group], hit);
    for (int i = std::max(first, seen); i < sequence.table_length; ++i) {
      const BlockId cached = pool_.index().block(sequence.path[i], group);
      if (cached != kNoBlock) pool_.hold(cached);
      blocks_at(sequence, i)[group] = cached;
    }
  }
  if (layout_.state_blocks == 0) return;
  drop_state(sequence);
  sequence.state = {
      .checkpoint = checkpoint_at(sequence, hit), .checkpoint_at = hit, .folded = hit};
  if (sequence.state.checkpoint != kNoBlock) pool_.hold(sequence.state.checkpoint);
}

// What is cached is held before anything is allocated, or one could evict the other.
std::vector<StoredBlock> CacheManager::adopt_stored(Sequence& sequence, int hit) {
  const int first = sequence.computed / kBlockTokens;
  adopt(sequence, hit);
  std::vector<StoredBlock> missing;
  for (int i = first; i < sequence.table_length; ++i) {
    for (int group = 0; group < groups(); ++group) {
      BlockId& block = blocks_at(sequence, i)[group];
      if (block != kNoBlock || i < first_block_seen(layout_.windows[group], hit)) continue;
      block = pool_.allocate(1);
      missing.push_back({i, group, block});
    }
  }
  if (layout_.state_blocks > 0 && sequence.state.checkpoint == kNoBlock) {
    sequence.state.checkpoint = pool_.allocate(layout_.state_blocks);
    list_chain({sequence.table_length - 1, state_slot(), sequence.state.checkpoint}, missing);
  }
  return missing;
}

void CacheManager::publish_stored(const Sequence& sequence, std::span<const StoredBlock> blocks) {
  for (const auto& [index, slot, block] : blocks) {
    const NodeId node = sequence.path[index];
    if (cached_at(node, slot) == kNoBlock) pool_.cache(block, node, slot);
  }
}

std::vector<StoredBlock> CacheManager::worth_storing(const Sequence& sequence) const {
  std::vector<StoredBlock> list;
  for (int i = 0; i < sequence.computed / kBlockTokens; ++i) {
    for (int slot = 0; slot <= state_slot(); ++slot) {
      const int window = slot < groups() ? layout_.windows[slot] : 0;
      if (is_needed_near(sequence.computed, window, i) ||
          sequence.landmarks.needs_block(window, i)) {
        list_chain({i, slot, cached_at(sequence.path[i], slot)}, list);
      }
    }
  }
  return list;
}

void CacheManager::list_chain(StoredBlock first, std::vector<StoredBlock>& list) const {
  for (; first.block != kNoBlock; first.block = pool_.next_in_chain(first.block)) {
    list.push_back(first);
  }
}

int CacheManager::table_blocks_owed(int computed, int table_length, int end) const {
  int owed = 0;
  for (const int window : layout_.windows) {
    const int passed = first_block_seen(window, computed);
    const int most = std::min(blocks_for(end) - passed, most_blocks_held(window, end, max_rows_));
    owed += std::max(0, most - (table_length - passed));
  }
  return owed;
}

int CacheManager::blocks_owed(const Sequence& sequence, int end) const {
  return table_blocks_owed(sequence.computed, sequence.table_length, end) +
         (sequence.state.own == kNoBlock ? layout_.state_blocks : 0);
}

int CacheManager::blocks_for_rows(const Sequence& sequence, int end) const {
  return (blocks_for(end) - sequence.table_length) * groups() +
         (sequence.state.own == kNoBlock ? layout_.state_blocks : 0);
}

int CacheManager::next_checkpoint(const Sequence& sequence) const {
  if (!prefix_caching_ || layout_.state_blocks == 0) return kNoCheckpoint;
  return sequence.landmarks.next_checkpoint(sequence.state.folded, sequence.known());
}

int CacheManager::chunk_end(const Sequence& sequence, int first, int end) const {
  const int checkpoint = next_checkpoint(sequence);
  return first < checkpoint && checkpoint < end - kMaxUnfoldedRows ? checkpoint : end;
}

int CacheManager::longest_draft(const Sequence& sequence) const {
  if (layout_.state_blocks == 0) return std::numeric_limits<int>::max();
  // Long drafts step over the boundaries at which a checkpoint could be left; now and then one must
  // be shorter.
  constexpr int kLongestGap = 128;
  const int checkpoint = next_checkpoint(sequence);
  const int last = std::max(sequence.landmarks.anchor, sequence.landmarks.rolling);
  if (checkpoint > sequence.known() || checkpoint - last < kLongestGap) return kMaxUnfoldedRows;
  return std::max(0, kMaxUnfoldedRows - (sequence.known() - checkpoint));
}

void CacheManager::add_rows(Sequence& sequence, int first, int end, Batch& batch) {
  for (; sequence.table_length < blocks_for(end); ++sequence.table_length) {
    for (int group = 0; group < groups(); ++group) sequence.blocks.push_back(pool_.allocate(1));
  }
  const int certain = std::min(end, sequence.known() - (sequence.ends_pending() ? 1 : 0));
  for (int i = sequence.computed / kBlockTokens; i < certain / kBlockTokens; ++i) {
    // The step must not write to a shared block, so a duplicate waits for finish_rows().
    publish(sequence, i, false);
  }

  Batch::Sequence entry{batch.rows(), end - first, static_cast<int32_t>(batch.blocks.size())};
  list_tables(sequence, end, batch);
  if (layout_.state_blocks > 0) entry.state = plan_state(sequence, end, batch);
  batch.sequences.push_back(entry);
  for (int position = first; position < end; ++position) {
    batch.tokens.push_back(sequence.tokens[position]);
    batch.positions.push_back(position);
  }
}

void CacheManager::list_tables(const Sequence& sequence, int end, Batch& batch) const {
  for (int group = 0; group < groups(); ++group) {
    const size_t stride = groups();
    const size_t length = blocks_for(end);
    const size_t start = batch.blocks.size();
    batch.blocks.resize(start + length);
    for (size_t i = 0; i < length; ++i) {
      batch.blocks[start + i] = sequence.blocks[i * stride + group];
    }
  }
}

void CacheManager::add_branch(Sequence& sequence, int trunk, Batch& batch) {
  const Branch& branch = *sequence.branch;
  const auto first_block = static_cast<int32_t>(batch.blocks.size());
  list_tables(sequence, branch.position + 1, batch);
  for (int group = 1; group <= groups(); ++group) {
    batch.blocks[first_block + group * blocks_for(branch.position + 1) - 1] =
        sequence.branch_blocks.emplace_back(pool_.allocate(1));
  }
  batch.sequences.push_back({batch.rows(), 1, first_block});
  batch.trunks.push_back(trunk);
  batch.tokens.push_back(branch.token);
  batch.positions.push_back(branch.position);
}

void CacheManager::settle_branch(Sequence& sequence) {
  if (const std::optional<Branch> branch = std::exchange(sequence.branch, std::nullopt);
      branch && branch->is_taken) {
    std::ranges::swap_ranges(sequence.branch_blocks,
                             blocks_at(sequence, branch->position / kBlockTokens));
  }
  for (const BlockId block : sequence.branch_blocks) pool_.release(block, Prospect::good);
  sequence.branch_blocks.clear();
}

Batch::State CacheManager::plan_state(Sequence& sequence, int end, Batch& batch) {
  const auto list = [&](BlockId block) {
    const auto start = static_cast<int32_t>(batch.blocks.size());
    for (; block != kNoBlock; block = pool_.next_in_chain(block)) batch.blocks.push_back(block);
    return start;
  };
  RecurrentState& state = sequence.state;
  if (state.own == kNoBlock) state.own = pool_.allocate(layout_.state_blocks);
  Batch::State planned{.target = list(state.own), .folded = state.folded};
  planned.source = state.checkpoint == kNoBlock ? planned.target : list(state.checkpoint);

  const int certain = std::min(end, sequence.known());
  const int checkpoint = next_checkpoint(sequence);
  state.is_wanted = checkpoint <= certain && end - checkpoint <= kMaxUnfoldedRows;
  planned.fold_to = state.folded = state.is_wanted ? checkpoint : certain;
  return planned;
}

void CacheManager::publish(Sequence& sequence, int index, bool may_trade) {
  if (!prefix_caching_) return;
  if (std::cmp_equal(index, sequence.path.size())) pool_.extend_path(sequence);
  const NodeId node = sequence.path[index];
  for (int group = 0; group < groups(); ++group) {
    BlockId& own = blocks_at(sequence, index)[group];
    const BlockId cached = pool_.index().block(node, group);
    if (cached == kNoBlock) {
      pool_.cache(own, node, group);
    } else if (cached != own && may_trade) {
      pool_.hold(cached);
      pool_.release(std::exchange(own, cached), Prospect::good);
    }
  }
}

void CacheManager::finish_rows(Sequence& sequence, int end) {
  const int begin = std::exchange(sequence.computed, end);
  for (int i = begin / kBlockTokens; i < end / kBlockTokens; ++i) publish(sequence, i, true);
  for (int group = 0; group < groups(); ++group) release_passed(sequence, group, begin);
  if (sequence.state.own != kNoBlock) release_checkpoint(sequence);
}

/// Gives up the blocks that left the window while `computed` went on from `since`.
void CacheManager::release_passed(Sequence& sequence, int group, int since) {
  const int window = layout_.windows[group];
  const Landmarks& landmarks = sequence.landmarks;
  const int seen = first_block_seen(window, sequence.computed);
  for (int i = first_block_seen(window, since); i < seen; ++i) {
    const BlockId block = std::exchange(blocks_at(sequence, i)[group], kNoBlock);
    if (block == kNoBlock) continue;
    pool_.release(block, good_if(landmarks.needs_block(window, i)));

    // What lies before `resumed` is another sequence's to judge.
    const int far = i - kTrailBlocks;
    if (!prefix_caching_ || far < landmarks.resumed / kBlockTokens) continue;
    const BlockId stale = pool_.index().block(sequence.path[far], group);
    if (stale != kNoBlock && !pool_.is_held(stale) && !landmarks.needs_block(window, far)) {
      pool_.forget(stale);
    }
  }
}

bool CacheManager::is_at_checkpoint(const Sequence& sequence) {
  return sequence.state.is_wanted && sequence.state.folded <= sequence.computed;
}

void CacheManager::keep_checkpoint(Sequence& sequence) {
  RecurrentState& state = sequence.state;
  Landmarks& landmarks = sequence.landmarks;
  const int position = state.folded;
  state.is_wanted = false;
  if (position < landmarks.prompt) landmarks.anchor = position;
  if (checkpoint_at(sequence, position) != kNoBlock) return;

  release_checkpoint(sequence);
  pool_.cache(state.own, sequence.path[position / kBlockTokens - 1], state_slot());
  state.checkpoint = std::exchange(state.own, kNoBlock);
  state.checkpoint_at = position;
  if (position < landmarks.prompt) return;

  const int previous = landmarks.rolling;
  landmarks.roll_to(position);
  const BlockId passed = previous > 0 ? checkpoint_at(sequence, previous) : kNoBlock;
  if (passed == kNoBlock || pool_.is_held(passed)) return;
  if (previous == landmarks.anchor) {
    pool_.refresh(passed, Prospect::long_shot);
  } else {
    pool_.forget(passed);
  }
}

void CacheManager::release_checkpoint(Sequence& sequence) {
  RecurrentState& state = sequence.state;
  if (state.checkpoint == kNoBlock) return;
  pool_.release(std::exchange(state.checkpoint, kNoBlock),
                good_if(sequence.landmarks.includes(state.checkpoint_at)));
}

void CacheManager::drop_state(Sequence& sequence) {
  release_checkpoint(sequence);
  if (sequence.state.own != kNoBlock) pool_.release(sequence.state.own, Prospect::good);
  sequence.state = {};
}

void CacheManager::abandon_rows(Sequence& sequence) {
  for (int i = sequence.computed / kBlockTokens; i < sequence.table_length; ++i) {
    for (const BlockId block : blocks_at(sequence, i)) pool_.forget(block);
  }
  drop_state(sequence);
}

void CacheManager::release_from(Sequence& sequence, int position) {
  while (sequence.table_length > blocks_for(position)) {
    for (const BlockId block : blocks_at(sequence, --sequence.table_length)) {
      if (block != kNoBlock) pool_.release(block, Prospect::good);
    }
  }
  sequence.blocks.resize(layout_.windows.size() * sequence.table_length);
}

// A prefill that is cancelled or preempted mostly stands at a boundary, and loses nothing.
void CacheManager::keep_last_checkpoint(Sequence& sequence) {
  const RecurrentState& state = sequence.state;
  if (prefix_caching_ && state.own != kNoBlock && state.folded % kBlockTokens == 0 &&
      state.folded <= sequence.computed &&
      state.folded - sequence.landmarks.anchor >= kLeastCheckpointGain) {
    keep_checkpoint(sequence);
  }
}

void CacheManager::release_all(Sequence& sequence) {
  settle_branch(sequence);
  keep_last_checkpoint(sequence);
  const RecurrentState& state = sequence.state;
  if (state.checkpoint != kNoBlock) sequence.landmarks.rolling = state.checkpoint_at;
  drop_state(sequence);

  // Tail first, so that a block is evicted before those it depends on.
  for (int i = sequence.table_length - 1; i >= 0; --i) {
    const bool is_on_path = std::cmp_less(i, sequence.path.size());
    if (is_on_path) refresh_landmarks(sequence, i);
    release_from(sequence, i * kBlockTokens);
    if (is_on_path) pool_.shorten_path(sequence);
  }
  sequence.computed = 0;
  sequence.landmarks = {.prompt = sequence.landmarks.prompt};
}

/// What the sequence gave up long ago would otherwise be evicted long before the rest.
void CacheManager::refresh_landmarks(Sequence& sequence, int index) {
  const auto refresh = [&](int slot) {
    const BlockId block = pool_.index().block(sequence.path[index], slot);
    if (block != kNoBlock) pool_.refresh(block, Prospect::good);
  };
  if (sequence.landmarks.includes((index + 1) * kBlockTokens)) refresh(state_slot());
  for (int group = 0; group < groups(); ++group) {
    const int window = layout_.windows[group];
    if (blocks_at(sequence, index)[group] != kNoBlock) continue;
    if (sequence.landmarks.needs_block(window, index) ||
        is_needed_near(sequence.computed, window, index)) {
      refresh(group);
    }
  }
}

}  // namespace tokenmill
