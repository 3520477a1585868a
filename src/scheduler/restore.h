#pragma once

#include <cstdint>
#include <vector>

#include "base/batch.h"

namespace tokenmill {

/// A block of the pool, and its place in a sequence's prefix. The blocks of one recurrent state
/// follow each other, and have the same place.
struct StoredBlock {
  int index;  ///< Among the sequence's blocks of kBlockTokens tokens.
  int slot;   ///< A group's number, or the number of groups for the state after this block.
  BlockId block;
};

/// A sequence's wait for a PrefixStore.
struct Restore {
  enum class Stage : uint8_t { searching, found, reading, read };

  Stage stage = Stage::searching;
  int first = 0;               ///< The search is for the block indices [first, end).
  int end = 0;                 ///< Lowered to where a group without a window has a gap.
  std::vector<uint8_t> found;  ///< For each of those indices, whether each slot is stored.

  int resumed = 0;  ///< How far memory alone would have taken the sequence.
  /// The sequence holds these, and counts them as computed, but they are yet to be filled.
  std::vector<StoredBlock> blocks;
  size_t filled = 0;

  bool has(int index, int slot) const {
    return index < end && found[(index - first) * (found.size() / (end - first)) + slot] != 0;
  }
};

}  // namespace tokenmill
