#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/batch.h"
#include "base/error.h"
#include "scheduler/hash.h"

namespace tokenmill {

/// The part of a model that a scheduler can get wrong. Each row stores a digest of its token and
/// position in each group's KV slot, and "attends" by adding up the slots in its window, through
/// the block table. As in a real model's later layers, what is stored depends on the tokens before
/// it too. A recurrent state is a running hash, with a copy in each of its blocks.
class HashingCache {
 public:
  static constexpr int kLayers = 2;
  static constexpr size_t kBlockBytes = sizeof(uint64_t) * kLayers * kBlockTokens;

  HashingCache(int blocks, CacheLayout layout) : layout_(std::move(layout)), blocks_(blocks) {}

  /// Writes one hash for each row of the batch. Fails if the batch breaks the rules in batch.h.
  void forward(const Batch& batch, std::span<uint64_t> hashes) {
    for (int row = 0; row < batch.rows(); ++row) {
      hashes[row] = hash_step(batch.positions[row], batch.tokens[row]);
    }
    if (layout_.state_blocks > 0) {
      for (const Batch::Sequence& sequence : batch.sequences) recur(batch, sequence, hashes);
    }
    for (int layer = 0; layer < kLayers; ++layer) {
      for (int group = 0; group < std::ssize(layout_.windows); ++group) {
        attend(batch, layer, group, hashes);
      }
    }
  }

  std::span<std::byte> memory() { return as_writable_bytes(std::span(blocks_)); }

  void erase(BlockId first, BlockId end) {
    std::fill(blocks_.begin() + first, blocks_.begin() + end, Block{});
  }

  /// What forward() gives for the last of `tokens`, worked out without blocks.
  static uint64_t expected(std::span<const TokenId> tokens, const CacheLayout& layout) {
    const int size = static_cast<int>(tokens.size());
    std::vector<uint64_t> storage(2 * size + 1);
    uint64_t* const hashes = storage.data();
    uint64_t* const sums = hashes + size;  // Of the hashes before each position.
    uint64_t state = 0;
    for (int p = 0; p < size; ++p) {
      hashes[p] = hash_step(p, tokens[p]);
      if (layout.state_blocks > 0) hashes[p] = state = hash_step(state, hashes[p]);
    }
    for (int layer = 0; layer < kLayers; ++layer) {
      for (const int window : layout.windows) {
        for (int p = 0; p < size; ++p) {
          sums[p + 1] = sums[p] + hashes[p];
          hashes[p] = hash_step(hashes[p], sums[p + 1] - sums[first_seen(window, p)]);
        }
      }
    }
    return hashes[size - 1];
  }

 private:
  /// A state keeps its hash and its point in the first layer's place, and its ring in the second's.
  using Block = std::array<uint64_t, kLayers * kBlockTokens>;
  static constexpr int kStateHash = 0;
  static constexpr int kStatePoint = 1;
  static constexpr int kStateRing = kBlockTokens;

  static int first_seen(int window, int position) {
    return window == 0 || position < window ? 0 : position - window + 1;
  }

  void attend(const Batch& batch, int layer, int group, std::span<uint64_t> hashes) {
    for (const Batch::Sequence& sequence : batch.sequences) {
      const BlockId* table = batch.table(sequence, group);
      for (int row = sequence.first_row; row < sequence.first_row + sequence.row_count; ++row) {
        slot(table, layer, batch.positions[row]) = hashes[row];
      }
    }
    for (size_t i = 0; i < batch.trunks.size(); ++i) {
      const Batch::Sequence& branch = batch.branches()[i];
      const int end = batch.positions[branch.first_row];
      for (int position = end - end % kBlockTokens; position < end; ++position) {
        slot(batch.table(branch, group), layer, position) =
            slot(batch.table(batch.sequences[batch.trunks[i]], group), layer, position);
      }
    }
    const int window = layout_.windows[group];
    for (const Batch::Sequence& sequence : batch.sequences) {
      const BlockId* table = batch.table(sequence, group);
      int begin = first_seen(window, batch.positions[sequence.first_row]);
      int end = begin;
      uint64_t sum = 0;
      for (int row = sequence.first_row; row < sequence.first_row + sequence.row_count; ++row) {
        const int position = batch.positions[row];
        while (end <= position) sum += slot(table, layer, end++);
        while (begin < first_seen(window, position)) sum -= slot(table, layer, begin++);
        hashes[row] = hash_step(hashes[row], sum);
      }
    }
  }

  void recur(const Batch& batch, const Batch::Sequence& sequence, std::span<uint64_t> hashes) {
    const Batch::State& plan = sequence.state;
    const int first = batch.positions[sequence.first_row];
    const int end = first + sequence.row_count;
    if (plan.folded > first || first - plan.folded > kMaxUnfoldedRows ||
        plan.fold_to < plan.folded || plan.fold_to > end || end - plan.fold_to > kMaxUnfoldedRows) {
      fail("a state's point is out of range");
    }
    const Block source = first == 0 ? Block{} : read_state(batch, plan);
    Block target = source;
    uint64_t state = source[kStateHash];
    for (int position = plan.folded; position < end; ++position) {
      const int row = sequence.first_row + position - first;
      const int place = kStateRing + position % kMaxUnfoldedRows;
      target[place] = position < first ? source[place] : hashes[row];
      state = hash_step(state, target[place]);
      if (position >= first) hashes[row] = state;
      if (position < plan.fold_to) target[kStateHash] = state;
    }
    target[kStatePoint] = plan.fold_to;
    for (int i = 0; i < layout_.state_blocks; ++i) {
      blocks_.at(batch.blocks[plan.target + i]) = target;
    }
  }

  Block read_state(const Batch& batch, const Batch::State& plan) const {
    const Block& first = blocks_.at(batch.blocks[plan.source]);
    for (int i = 1; i < layout_.state_blocks; ++i) {
      if (blocks_.at(batch.blocks[plan.source + i]) != first) fail("a state has lost a block");
    }
    if (std::cmp_not_equal(first[kStatePoint], plan.folded)) fail("a state is at another point");
    return first;
  }

  uint64_t& slot(const BlockId* table, int layer, int position) {
    return blocks_.at(
        table[position / kBlockTokens])[layer * kBlockTokens + position % kBlockTokens];
  }

  CacheLayout layout_;
  std::vector<Block> blocks_;
};

}  // namespace tokenmill
