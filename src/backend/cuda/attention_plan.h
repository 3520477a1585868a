#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/kernels/attention.h"

namespace tokenmill::cuda {

/// Cuts a step's attention into the blocks' tiles, once for all layers with the same heads. How it
/// is cut changes no bit.
class AttentionPlan {
 public:
  /// There is room for `partials` results of one slot and one chunk.
  AttentionPlan(Context& context, const HeadLayout& heads, size_t partials);

  /// Fills in the tiles, and queues the kernels.
  void launch(AttendArgs args);

 private:
  /// Tiles on the GPU, padded so that steps repeat each other.
  struct Tiles {
    std::vector<AttentionTile> host;
    const AttentionTile* device = nullptr;
    int padded = 0;
  };

  void plan(const Batch& batch, PageFormat format);
  void add_tiles(const Batch& batch, const Batch::Sequence& sequence, int tile_slots);
  void split_long_tiles();
  void send();

  Context& context_;
  HeadLayout heads_;
  size_t partial_capacity_;
  Upload upload_;
  uint64_t planned_step_ = 0;

  struct WholeTile {
    AttentionTile tile;
    int chunks;
  };

  std::vector<WholeTile> unsplit_;
  Tiles few_rows_;
  Tiles many_rows_;
  Tiles merges_;
  int most_merged_slots_ = 0;
};

}  // namespace tokenmill::cuda
