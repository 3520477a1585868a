#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/op_shapes.h"
#include "formats/dtype.h"
#include "formats/stored_quantization.h"

namespace tokenmill {

/// The kind of layer that lets a position see those before it.
enum class TokenMixer : uint8_t { attention, recurrent, none };

/// What sets one layer apart from a model's others.
struct LayerSpec {
  enum class Rope : uint8_t { main, local, none };

  TokenMixer mixer = TokenMixer::attention;
  int window = 0;  ///< The positions that a row attends to, its own included; 0 for all.
  Rope rope = Rope::main;
  bool experts = false;  ///< A mixture of experts takes the MLP's place.
  bool feed_forward = true;
  int mlp_factor = 1;             ///< Multiplies the intermediate size.
  int kv_heads = 0;               ///< A multiple of the model's; 0 for the same.
  int head_dim = 0;               ///< 0 for the model's.
  bool values_from_keys = false;  ///< One projection gives both.
  int kv_source = -1;             ///< An earlier layer whose keys and values this one reads.
  int ahead = 0;                  ///< As in Attention.
  int input_factor = 1;           ///< Multiplies the width that attention's projections read.

  bool operator==(const LayerSpec&) const = default;
};

/// Multi-head latent attention. The model's one KV head is the latent and then a rotated key.
struct LatentShape {
  int rank = 0;        ///< 0 if attention is not latent.
  int query_rank = 0;  ///< 0 if queries have a single projection.
  int key_dim = 0;     ///< The part of a head's key that does not rotate.
  int value_dim = 0;
  bool adjacent_pairs = true;

  bool operator==(const LatentShape&) const = default;
};

/// What a mixture has besides its router and its experts' matrices.
struct MixtureParts {
  bool biases = false;          ///< In the router and the experts.
  bool selection_bias = false;  ///< As in ExpertSet.
  int latent_size = 0;          ///< The experts work between projections to and from this width.
  int shared_size = 0;          ///< Of an expert that every token passes.
  bool shared_gate = false;     ///< A projection's sigmoid multiplies that expert.
  /// The MLP runs too, and each has norms of its own. So has the router, and a scale for each
  /// expert.
  bool beside_mlp = false;

  bool operator==(const MixtureParts&) const = default;
};

/// A decoder's shape, checked for consistency, the same whichever format it came from.
struct ModelConfig {
  std::string architecture;  ///< The name of its family, such as "llama".
  int vocab_size = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int layers = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  DType weight_type = DType::bf16;  ///< Of most of the weights that `quantization` leaves.
  std::optional<StoredQuantization> quantization;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool attention_gate = false;  ///< Attention's result is multiplied by a projection's sigmoid.
  bool attention_sinks = false;
  bool value_norm = false;  ///< Each head's values pass an RMSNorm without weights.
  bool convolution_bias = false;
  bool recurrent_bias = false;  ///< In a recurrent layer's projections.
  bool layer_scales = false;    ///< Each layer ends by multiplying the residual by a weight.
  int layer_input_size = 0;     ///< Of the embedding that each layer has for a token.
  bool layer_norm = false;      ///< Norms subtract the mean and add a bias.
  bool post_norms = false;      ///< What a block adds to the residual is normalised first.
  bool norms_last = false;  ///< A layer's norm follows its addition to the residual, as in BERT.
  bool first_norm = true;   ///< Otherwise the first layer reads the residual as it is.
  bool gated_mlp = true;
  bool learned_positions = false;
  Activation activation = Activation::silu;
  float embedding_scale = 1;
  float residual_scale = 1;  ///< Multiplies what each block adds to the residual.
  float logit_scale = 1;
  float attention_scale = 0;    ///< Multiplies the scores; 0 for 1 / sqrt(head_dim).
  float attention_softcap = 0;  ///< x becomes cap * tanh(x / cap); 0 for none.
  float logit_softcap = 0;
  std::vector<LayerSpec> layer_specs;  ///< One for each layer, or none if all are the default.
  LatentShape latent;
  RecurrentShape recurrent;
  ExpertShape experts;
  MixtureParts mixture;

  /// Radians per position for each rotated pair, with any scaling applied. Fewer than head_dim / 2
  /// leave the end of each head as it is.
  std::vector<float> rope_frequencies;
  float rope_magnitude = 1;                   ///< Multiplies the cosines and sines (YaRN).
  std::vector<float> local_rope_frequencies;  ///< For LayerSpec::Rope::local.
  /// LongRoPE: these replace rope_frequencies, at every position, if the engine's context is longer
  /// than short_rope_positions. Changing over mid-sequence would invalidate the cached keys.
  std::vector<float> long_rope_frequencies;
  int short_rope_positions = 0;
  /// M-RoPE: for each pair, the position that turns it: 0 time, 1 row, 2 column. Empty if an
  /// image's rows are numbered as text is.
  std::vector<uint8_t> rope_axes;
  int pad_token = 0;  ///< Whose per-layer embeddings an image's rows have.

  LayerSpec layer(int index) const {
    return layer_specs.empty() ? LayerSpec{} : layer_specs[index];
  }
  int kv_heads_of(int index) const { return std::max(layer(index).kv_heads, kv_heads); }
  int head_dim_of(int index) const {
    return layer(index).head_dim != 0 ? layer(index).head_dim : head_dim;
  }
  /// Whether later layers read this one's keys and values.
  bool is_kv_source(int index) const {
    return std::ranges::count(layer_specs, index, &LayerSpec::kv_source) > 0;
  }
  bool operator==(const ModelConfig&) const = default;
};

/// Fails unless the list called `name`, of `count` entries, reaches the last layer.
void check_layer_count(std::string_view source, std::string_view name, size_t count,
                       const ModelConfig& config);

/// Drops windows that the context never fills, and then the layers' specs if all are the default.
void simplify_layers(ModelConfig& config);

/// Fails unless the head counts and size fit each other.
void check_heads(std::string_view source, const ModelConfig& config);

}  // namespace tokenmill
