#pragma once

#include <cstdint>

namespace tokenmill {

/// A product can leave out its outputs in runs of this many.
inline constexpr int kOutputRun = 16;

enum class Activation : uint8_t {
  none,
  silu,
  gelu_tanh,
  sigmoid,
  relu_squared,
  /// Only in a gated product: g * sigmoid(kSwigluAlpha * g) * (u + 1), where the gate g is at most
  /// kSwigluLimit, and u is within that of 0.
  clamped_swiglu,
  gelu,
};

inline constexpr float kSwigluAlpha = 1.702F;
inline constexpr float kSwigluLimit = 7;

/// The sizes of a layer with a recurrent state. Mamba-2's groups, B, C and x are the key heads,
/// keys, queries and values. A plain convolution has values alone, and no matrices.
struct RecurrentShape {
  enum class Kind : uint8_t { delta_rule, mamba2, convolution };

  int key_heads = 0;
  int value_heads = 0;  ///< A multiple of key_heads.
  int key_dim = 0;
  int value_dim = 0;
  int conv_width = 0;
  /// Value head h goes with key head h % key_heads, as in GGUF, and not h / (their ratio).
  bool tiled_heads = false;
  Kind kind = Kind::delta_rule;

  int values() const { return value_heads * value_dim; }
  /// Queries, keys and values side by side; for Mamba-2 in the opposite order.
  int channels() const { return 2 * key_heads * key_dim + values(); }

  int first_query() const { return kind == Kind::mamba2 ? values() + key_heads * key_dim : 0; }
  int first_key() const { return kind == Kind::mamba2 ? values() : key_heads * key_dim; }
  int first_value() const { return kind == Kind::mamba2 ? 0 : 2 * key_heads * key_dim; }

  bool operator==(const RecurrentShape&) const = default;
};

inline constexpr int kMaxExpertGroups = 64;

struct ExpertShape {
  enum class Scoring : uint8_t { softmax, sigmoid };

  int count = 0;
  int chosen = 0;  ///< For each token.
  int intermediate_size = 0;
  bool normalize = true;  ///< The chosen experts' scores are scaled to sum to 1.
  Scoring scoring = Scoring::softmax;
  float logit_scale = 1;   ///< Multiplies the router's outputs before a softmax.
  float weight_scale = 1;  ///< Multiplies the chosen experts' weights.
  /// With sigmoid scores, experts come from the groups whose best two scores have the highest sum.
  int groups = 1;
  int chosen_groups = 1;
  Activation activation = Activation::silu;
  bool gated = true;  ///< Otherwise an expert is down(activation(up)).

  bool operator==(const ExpertShape&) const = default;
};

}  // namespace tokenmill
