#pragma once

#include <deque>

#include "backend/cuda/attention_plan.h"

namespace tokenmill::cuda {

/// A pool of blocks. A block holds a page for each layer and KV head of one group.
class KvPages {
 public:
  struct Limits {
    int rows;
    int blocks;
    int context;
  };

  KvPages(const AttentionShape& shape, const Limits& limits, Context& context);

  static size_t block_bytes(const AttentionShape& shape, KvType type);

  /// The most that it takes beside the blocks.
  static size_t scratch_bytes(const AttentionShape& shape, int rows);

  char* blocks() const { return blocks_.get(); }
  CacheView view(const Attention& attention) const;

  /// Fills in the tiles and the partial results.
  void attend(int layout, AttendArgs args);

 private:
  AttentionShape shape_;
  Context& context_;
  size_t block_bytes_;
  DeviceArray<char> blocks_;
  DeviceArray<uint16_t> queries_;
  DeviceArray<float> partials_;
  std::deque<AttentionPlan> plans_;  ///< One for each layout.
};

}  // namespace tokenmill::cuda
