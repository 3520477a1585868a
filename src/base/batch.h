#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace tokenmill {

class Adapter;

using BlockId = int32_t;

/// Positions per KV block. Position p of a sequence lives in its block p / kBlockTokens.
inline constexpr int kBlockTokens = 16;
inline constexpr BlockId kNoBlock = -1;

constexpr int blocks_for(int tokens) {
  return tokens / kBlockTokens + (tokens % kBlockTokens != 0 ? 1 : 0);
}

/// The most rows of a sequence that may lie past its recurrent state between steps.
inline constexpr int kMaxUnfoldedRows = 8;

/// As many later positions as a row's horizon allows.
inline constexpr int kAllAhead = 1 << 28;

/// How a sequence's memory is cut into blocks. All blocks have one size and come from one pool.
struct CacheLayout {
  /// For each group of attention layers, how many positions a row sees, its own included; 0 for
  /// all. Each group has a block table of its own.
  std::vector<int> windows = {0};
  int state_blocks = 0;  ///< The blocks that one copy of the recurrent layers' state takes.
};

/// The work of one step. It has no phases: a prefill chunk is many rows and a decode is one.
/// Every row's key and value are written before any row of the same layer attends.
struct Batch {
  /// A recurrent state sums up the positions before some point, and also keeps the inputs of up
  /// to kMaxUnfoldedRows positions after it. So a draft is computed without being summed in, and
  /// the next step folds in just the part that was accepted.
  struct State {
    int32_t source = 0;   ///< Where its blocks are listed in `blocks`; not read at position 0.
    int32_t target = 0;   ///< The same for the state to write. Other blocks leave the source whole.
    int32_t folded = 0;   ///< The source's point: at most the first row's position.
    int32_t fold_to = 0;  ///< The target's: from `folded` to the last row's position plus one.
  };

  struct Sequence {
    int32_t first_row;
    int32_t row_count;    ///< The rows hold consecutive positions.
    int32_t first_block;  ///< Where this sequence's tables start in `blocks`.
    State state;          ///< Unused without recurrent layers.
  };

  /// Consecutive rows whose embeddings are given, as an image's are.
  struct GivenRows {
    int32_t first_row;
    int32_t row_count;
    const float* values;  ///< In rank 0's memory, where alone they are read.
  };

  /// A row that RoPE turns by other positions than its own (M-RoPE).
  struct RotaryPosition {
    int32_t row;
    std::array<int32_t, 3> axes;  ///< Time, height and width.
  };

  std::vector<TokenId> tokens;     ///< One per row.
  std::vector<int32_t> positions;  ///< One per row.
  std::vector<Sequence> sequences;
  /// A sequence's tables follow each other, each from position 0 to its last row. An entry that
  /// lies before the window of all its rows may be kNoBlock.
  std::vector<BlockId> blocks;
  std::vector<int32_t> logit_rows;  ///< The rows whose logits are wanted, ascending.
  /// Empty if attention is causal. Otherwise, for each row, the last position that it may see in a
  /// layer that looks ahead. They never fall within a sequence, and all must be in the cache.
  std::vector<int32_t> horizons;
  // The decoder applies these two, and back ends pass them over.
  std::vector<GivenRows> given_rows;
  std::vector<RotaryPosition> rotary_positions;
  /// The last sequences may be branches: one row, with another token for a position of the sequence
  /// that is named here. Its tables differ only in their last blocks, which the back end fills from
  /// the trunk's, layer by layer. Only a model that takes_branches() gets any.
  std::vector<int32_t> trunks;
  /// Each row's LoRA adapter, or null; empty if none has one. Only for a model that
  /// takes_adapters().
  std::vector<const Adapter*> adapters;

  int rows() const { return static_cast<int>(tokens.size()); }
  std::span<const Sequence> branches() const { return std::span(sequences).last(trunks.size()); }

  /// The last position that a row sees in a layer that looks `ahead` positions past its own.
  int last_seen(int row, int ahead) const {
    if (ahead == 0 || horizons.empty()) return positions[row];
    return std::min(positions[row] + ahead, horizons[row]);
  }

  const BlockId* table(const Sequence& sequence, int group) const {
    const int start = group * blocks_for(positions[sequence.first_row] + sequence.row_count);
    return blocks.data() + sequence.first_block + start;
  }

  /// Gives the last sequence's rows this adapter. Follows the adding of each sequence.
  void adapt_last(const Adapter* adapter) {
    if (adapter == nullptr && adapters.empty()) return;
    adapters.resize(sequences.back().first_row, nullptr);
    adapters.resize(tokens.size(), adapter);
  }

  /// Keeps the capacity, so that refilling allocates nothing.
  void clear() {
    tokens.clear();
    positions.clear();
    sequences.clear();
    blocks.clear();
    logit_rows.clear();
    horizons.clear();
    given_rows.clear();
    rotary_positions.clear();
    trunks.clear();
    adapters.clear();
  }
};

}  // namespace tokenmill
