#pragma once

#include <optional>
#include <utility>

#include "model/layers/inventory.h"
#include "model/vision/vision_source.h"

namespace tokenmill {

/// The buffers that a tower's blocks share.
struct VisionBuffers {
  explicit VisionBuffers(const Scope& scope);

  BufferId residual, rotations, queries, keys, values, attended, inner;
  // Only blocks with clipping or with norms after their layers use these.
  BufferId clipped, gates, update;
};

/// A transformer block in two halves, each for any of a tile's rows, since a large tile is too much
/// for one step. Every row's key and value must be stored before any row goes on to the second.
class VisionBlock {
 public:
  /// `weights` has the bounds of those projections that clip their inputs and outputs.
  VisionBlock(const Scope& scope, const VisionWeights& weights);

  /// From the residual to the buffers of keys and values.
  void make_keys_and_values(Backend& backend, int rows) const;
  /// From those buffers to the cache, at the batch's positions.
  void store(Backend& backend, KvCacheId cache) const;
  /// Adds attention and the MLP to the residual.
  void finish(Backend& backend, ThreadPool& pool, KvCacheId cache, int rows) const;

 private:
  struct Projection {
    using Bounds = std::pair<float, float>;

    Linear linear{};
    int inputs = 0;
    int outputs = 0;
    std::optional<Bounds> input_bounds;
    std::optional<Bounds> output_bounds;

    bool clips() const { return input_bounds || output_bounds; }
  };

  /// Clipping overwrites an input that has no norm.
  void multiply(Backend& backend, LinearInput input, const Projection& projection, BufferId output,
                Activation activation = Activation::none) const;
  void add_to_residual(Backend& backend, const LinearInput& input, const Projection& projection,
                       const std::optional<Norm>& post_norm) const;
  void widen(Backend& backend, ThreadPool& pool, int rows) const;

  const ModelConfig& config_;
  VisionBuffers buffers_;
  Norm attention_norm_;
  Norm mlp_norm_;
  std::optional<Norm> query_norm_, key_norm_, attention_post_norm_, mlp_post_norm_;
  Projection query_, key_, value_, output_, gate_, up_, down_;
  Attention attention_{};
};

}  // namespace tokenmill
