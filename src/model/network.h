#pragma once

#include <memory>
#include <vector>

#include "model/layers/layer.h"

namespace tokenmill {

/// A layer with the norms around it.
struct Sublayer {
  Norm norm;
  std::unique_ptr<Layer> layer;
  std::optional<Norm> post_norm;
};

struct Block {
  Sublayer mixer;
  Sublayer feed_forward;
};

/// The layers that a configuration implies for a shard. It needs no weights and no back end, so
/// loading, sharding, planning and writing all read it.
struct Network {
  Network(const ModelConfig& config, const Shard& shard);

  Inventory inventory;
  std::vector<Block> blocks;
  BufferId residual{};
  BufferId rotations{};
  BufferId local_rotations{};
  // Only a shard with some of the vocabulary has these four.
  std::optional<MatrixId> embeddings;
  std::optional<MatrixId> positions;
  Norm final_norm{};
  Linear head{};
};

/// `shard` with a single expert, which stands for all where only shapes matter.
Shard with_one_expert(Shard shard);

/// Both list only the first expert's.
std::vector<TensorSpec> model_tensors(const ModelConfig& config);
std::vector<TensorSpec> layer_tensors(const ModelConfig& config, int layer);

}  // namespace tokenmill
