#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/device_batch.h"
#include "backend/cuda/kernels/attention.h"

namespace tokenmill::cuda {

/// Attention over a pool of blocks. A block holds a page for each layer and KV head.
class KvPages {
 public:
  struct Limits {
    int rows;
    int blocks;
    int context;
  };

  KvPages(const AttentionShape& shape, KvType type, const Limits& limits, const Gpu& gpu,
          CommandQueue& queue);

  static size_t block_bytes(const AttentionShape& shape, KvType type);

  /// The most that it takes beside the blocks.
  static size_t scratch_bytes(int rows, size_t query_width);

  char* blocks() const { return blocks_.get(); }
  CacheView view(const DeviceBatch& batch, int layer, int group) const;

  /// Fills in the tiles and the partial results.
  void attend(const DeviceBatch& batch, AttendArgs args);

 private:
  /// Tiles on the GPU, padded so that steps repeat each other.
  struct Tiles {
    std::vector<AttentionTile> host;
    const AttentionTile* device = nullptr;
    int padded = 0;
  };

  void plan(const Batch& batch);
  bool try_to_split(const Batch::Sequence& sequence, int chunks, size_t& partials);

  AttentionShape shape_;
  bool is_int8_;
  CommandQueue& queue_;
  DeviceArray<char> blocks_;
  DeviceArray<uint16_t> queries_;
  size_t partial_capacity_;
  DeviceArray<float> partials_;
  Upload upload_;
  uint64_t planned_step_ = 0;
  Tiles chunks_;  ///< A warp each, for sequences with few rows.
  Tiles merges_;
  Tiles wholes_;  ///< Several warps each, over all chunks.
  int most_merged_slots_ = 0;
};

}  // namespace tokenmill::cuda
