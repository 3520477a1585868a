#pragma once

#include <cstdint>
#include <span>

#include "base/arena.h"
#include "base/batch.h"
#include "base/block_range.h"

namespace tokenmill {

/// A hidden state for each position of a model's KV blocks. It is found through the same block
/// tables, so it is shared, cached, stored on disk and evicted along with the keys and values.
class StatePool {
 public:
  explicit StatePool(int width) : width_(width) {}

  size_t block_bytes() const { return kBlockTokens * row_bytes(); }

  void reserve(const CacheLayout& layout, int blocks);
  void release(std::span<const BlockRange> ranges);
  std::span<std::byte> memory() const { return memory_; }

  /// `states` has a row for each of the batch's.
  void write(const Batch& batch, std::span<const float> states);

  /// `blocks` are as in Sequence. A position that every window has passed gives zeros.
  void read(std::span<const BlockId> blocks, int position, std::span<float> state) const;

 private:
  /// An exponent, and then fp16 values: a residual may be too large for fp16 alone.
  size_t row_bytes() const { return sizeof(uint16_t) * (1 + width_); }
  uint16_t* row(BlockId block, int position) const;
  void store(std::span<const float> state, uint16_t* row) const;

  int width_;
  int groups_ = 1;
  int group_ = 0;  ///< The one whose blocks last longest.
  Arena arena_;
  std::span<std::byte> memory_;
};

}  // namespace tokenmill
