#pragma once

#include <filesystem>

#include "backend/options.h"
#include "model/config.h"
#include "model/load.h"

namespace tokenmill {

/// Arithmetic, by the unit that does it. A multiplication and an addition count as two.
struct Operations {
  double int8 = 0;
  double floating = 0;

  double total() const { return int8 + floating; }
  Operations operator+(const Operations& other) const {
    return {int8 + other.int8, floating + other.floating};
  }
  Operations operator*(double times) const { return {int8 * times, floating * times}; }
};

/// What a model takes to hold and to run.
struct ModelCost {
  double parameters = 0;
  double active_parameters = 0;  ///< Without the experts that a token does not choose.
  double weight_bytes = 0;
  double step_bytes = 0;  ///< The weights that one row reads: no embeddings, and its own experts.
  double kv_bytes_per_token = 0;  ///< In all attention layers, as long as no window is full.
  Operations layers;              ///< For each token.
  Operations head;                ///< For each token that is sampled.
  Operations attention;           ///< For each token and each position that it attends to.
  double expert_bytes = 0;        ///< Of all experts.
  double chosen_share = 0;        ///< Of the experts, by one token.
  double window = 0;
  double sliding_share = 0;  ///< Of kv_bytes_per_token.
  double state_bytes = 0;    ///< One stream's recurrent state.

  /// The weights that a step of this many rows reads, if they choose their experts independently.
  double step_bytes_for(double rows) const;
  /// How many of a stream's `tokens` an attention layer keeps, on average.
  double positions_seen(double tokens) const;
  /// What one stream of this length holds, and a step of it reads.
  double cache_bytes(double tokens) const {
    return kv_bytes_per_token * positions_seen(tokens) + state_bytes;
  }
  Operations attention_at(double position) const { return attention * positions_seen(position); }
  Operations prefill_attention(double tokens) const;
};

/// Every matrix has the type that the configuration implies, or what loading would quantize it to.
ModelCost model_cost(const ModelConfig& config, Quantization quantization, KvType kv_type);

/// The same from a model's files. The tensors of a GGUF file or a quantized folder count with their
/// own types.
ModelCost model_cost(const std::filesystem::path& path, const ModelConfig& config,
                     Quantization quantization, KvType kv_type);

}  // namespace tokenmill
