#pragma once

#include <span>
#include <utility>

#include "base/batch.h"
#include "base/cache_needs.h"

namespace tokenmill {

/// Makes the batches of one sequence that has a model to itself, without a scheduler.
class SoloBatch {
 public:
  /// For at most `context` positions, `rows` at a time.
  SoloBatch(CacheLayout layout, int context, int rows)
      : layout_(std::move(layout)), context_(context), rows_(rows) {}

  /// The size of the pool that the model must have reserved.
  int blocks() const { return static_cast<int>(blocks_needed(layout_, context_, rows_)); }

  /// The batch for `tokens` at the positions from `first` on, with logits for the last
  /// `logit_rows` of them. `first` is where the previous batch ended, or 0 to start afresh.
  const Batch& next(std::span<const TokenId> tokens, int first, int logit_rows) {
    const int rows = static_cast<int>(tokens.size());
    batch_.clear();
    batch_.tokens.assign(tokens.begin(), tokens.end());
    for (int row = 0; row < rows; ++row) batch_.positions.push_back(first + row);
    for (int row = rows - logit_rows; row < rows; ++row) batch_.logit_rows.push_back(row);

    // Each group goes round a ring of blocks.
    BlockId unused = 0;
    for (const int window : layout_.windows) {
      const int ring = most_blocks_held(window, context_, rows_);
      for (int i = 0; i < blocks_for(first + rows); ++i) {
        batch_.blocks.push_back(i < first_block_seen(window, first) ? kNoBlock : unused + i % ring);
      }
      unused += ring;
    }
    const auto state = static_cast<int32_t>(batch_.blocks.size());
    for (int i = 0; i < layout_.state_blocks; ++i) batch_.blocks.push_back(unused + i);
    batch_.sequences.push_back({0, rows, 0, {state, state, first, first + rows}});
    return batch_;
  }

 private:
  CacheLayout layout_;
  int context_;
  int rows_;
  Batch batch_;
};

}  // namespace tokenmill
