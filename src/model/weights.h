#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "formats/checkpoint.h"
#include "model/load.h"
#include "model/shard.h"

namespace tokenmill {

struct AttentionWeights {
  Linear query;
  Linear key;
  Linear value;
  std::optional<Linear> gate;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  Linear output;
};

struct DeltaWeights {
  Linear channels;
  Linear gates;
  Linear strengths;
  Linear decays;
  VectorId decay_rates;
  VectorId decay_biases;
  VectorId convolution;
  Norm output_norm;
  Linear output;
};

struct MlpWeights {
  std::optional<Linear> gate;
  Linear up;
  Linear down;
};

struct MixtureWeights {
  Linear router;
  std::vector<Expert> experts;
  ExpertsId id{};
};

struct LayerWeights {
  Norm mixer_norm;
  std::variant<AttentionWeights, DeltaWeights> mixer;
  std::optional<Norm> mixer_post_norm;
  Norm mlp_norm;
  std::variant<MlpWeights, MixtureWeights> mlp;
  std::optional<Norm> mlp_post_norm;
};

struct DecoderWeights {
  Shard shard;
  std::vector<LayerWeights> layers;  ///< The shard's.
  // Only the first stage has these four.
  MatrixId embeddings;
  std::optional<MatrixId> positions;
  Norm final_norm;
  Linear head;
  size_t bytes;
  size_t layer_bytes;  ///< The part of `bytes` that is in `layers`.
};

/// What a rank has of the model and of the host.
struct RankShare {
  std::optional<Shard> shard;  ///< Default: the whole model.
  int ranks_on_host = 1;       ///< They divide its memory.
};

/// Finds and checks every tensor, and then loads them into the back end.
DecoderWeights load_decoder_weights(const Checkpoint& checkpoint, Quantization rounding,
                                    const std::optional<WeightCacheFile>& cache, Backend& backend,
                                    const RankShare& share = {});

}  // namespace tokenmill
