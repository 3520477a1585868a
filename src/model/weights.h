#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "formats/checkpoint.h"
#include "model/load.h"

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
  MatrixId embeddings;
  std::optional<MatrixId> positions;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  Linear head;
  size_t bytes;
};

/// Finds and checks every tensor, and then loads them into the back end.
DecoderWeights load_decoder_weights(const Checkpoint& checkpoint, Quantization quantization,
                                    const std::optional<WeightCacheFile>& cache, Backend& backend);

}  // namespace tokenmill
