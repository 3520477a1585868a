#pragma once

#include <memory>
#include <vector>

#include "model/layers/layer.h"

namespace tokenmill {

/// A layer with the norms around it.
struct Sublayer {
  std::optional<Norm> norm;
  std::unique_ptr<Layer> layer;
  std::optional<Norm> post_norm;
};

struct Block {
  std::vector<Sublayer> sublayers;  ///< Only the first may have a cache.
  std::optional<VectorId> scale;    ///< One value, which multiplies the residual at the end.
};

/// The block of `scope.layer`.
Block make_block(const Scope& scope);

/// The layers that a configuration implies for a shard. It needs no weights and no back end, so
/// loading, sharding, planning and writing all read it.
struct Network {
  Network(const ModelConfig& config, const Shard& shard);

  Inventory inventory;
  std::vector<Block> blocks;
  BufferId residual{};
  BufferId rotations{};
  BufferId local_rotations{};
  // Only a shard with some of the vocabulary has these five.
  std::optional<MatrixId> embeddings;
  std::optional<MatrixId> positions;
  std::unique_ptr<Layer> layer_embeddings;
  Norm final_norm{};
  Linear head{};
};

/// `shard` with a single expert, which stands for all where only shapes matter.
Shard with_one_expert(Shard shard);

/// Both list only the first expert's.
std::vector<TensorSpec> model_tensors(const ModelConfig& config);
std::vector<TensorSpec> layer_tensors(const ModelConfig& config, int layer);

}  // namespace tokenmill
