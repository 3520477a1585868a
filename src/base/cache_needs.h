#pragma once

#include <algorithm>
#include <cstdint>

#include "base/batch.h"

namespace tokenmill {

/// The first block that the row at `position` reads, in a group with this window.
constexpr int first_block_seen(int window, int position) {
  return window == 0 ? 0 : std::max(0, position - window + 1) / kBlockTokens;
}

/// The most blocks of one group that `length` positions hold at once, `rows` at a time.
constexpr int most_blocks_held(int window, int length, int rows) {
  if (window == 0) return blocks_for(length);
  // What a step sees may start at the last position of a block.
  const int64_t seen = int64_t{window} - 1 + rows + (kBlockTokens - 1);
  return blocks_for(static_cast<int>(std::min<int64_t>(length, seen)));
}

/// The smallest pool in which a sequence reaches `length` positions, `rows` at a time. It has two
/// recurrent states while it goes on from a checkpoint.
inline int64_t blocks_needed(const CacheLayout& layout, int length, int rows) {
  int64_t blocks = int64_t{2} * layout.state_blocks;
  for (const int window : layout.windows) blocks += most_blocks_held(window, length, rows);
  return blocks;
}

}  // namespace tokenmill
