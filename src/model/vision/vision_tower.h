#pragma once

#include <memory>
#include <vector>

#include "model/vision/vision_block.h"
#include "model/vision/vision_family.h"

namespace tokenmill {

/// A tile part of the way through a tower. It holds all of its progress, so tiles can take turns.
struct TileProgress {
  enum class Stage : uint8_t { embedding, keys, attention, connector, done };

  Stage stage = Stage::embedding;
  int block = 0;
  int next_patch = 0;
  uint64_t cache_owner = 0;  ///< Names this block's keys and values.
  // For every patch.
  std::vector<float> residual;
  std::vector<float> keys;
  std::vector<float> values;
};

/// Takes tiles through a family's embedding, blocks and connector, on a back end of its own, and
/// some patches at a time.
class VisionTower {
 public:
  /// Checks every tensor, and loads none. A tile may have at most `max_rows` of the decoder's.
  VisionTower(VisionFamily& family, int max_rows, const ModelOptions& options, ThreadPool& pool);
  VisionTower(const VisionTower&) = delete;
  VisionTower& operator=(const VisionTower&) = delete;

  /// Does nothing the second time.
  void load();

  /// What a tile of this many of the decoder's rows takes on its way, the cache included.
  size_t tile_bytes(int rows) const;

  /// Does one piece of the work. The last pieces append to `rows`.
  void advance(const Image& tile, TileProgress& progress, std::vector<float>& rows);

  /// Gives back the cache's memory.
  void release_cache();

 private:
  int piece_size(TileProgress::Stage stage, int patches) const;
  void embed(const Image& tile, const Patches& piece, TileProgress& progress);
  void make_keys(const Patches& piece, TileProgress& progress);
  void attend(const Patches& piece, TileProgress& progress);
  /// Stores the keys and values before patch `end` that the cache lacks.
  void fill_cache(ImageSize grid, int end, TileProgress& progress);
  /// Gives the back end the patches' positions in the cache and their rotations.
  void begin_step(const Patches& piece);
  void next_stage(TileProgress& progress);

  VisionFamily& family_;
  const VisionShape& shape_;
  ModelOptions options_;
  ThreadPool& pool_;
  int max_patches_;
  Shard shard_;
  Inventory inventory_;
  VisionBuffers buffers_;
  BufferId pixels_{};
  std::vector<VisionBlock> blocks_;
  std::unique_ptr<Backend> backend_;
  KvCacheId cache_{};
  uint64_t owners_ = 0;       ///< How many names have been given out.
  uint64_t cache_owner_ = 0;  ///< Whose first `cached_patches_` the cache holds.
  int cached_patches_ = 0;
  Batch batch_;
};

}  // namespace tokenmill
