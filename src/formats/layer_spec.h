#pragma once

#include <cstdint>

namespace tokenmill {

enum class Activation : uint8_t { none, silu, gelu_tanh };

/// What sets one layer apart from a model's others.
struct LayerSpec {
  enum class Mixer : uint8_t { attention, delta_rule };
  enum class Rope : uint8_t { main, local, none };

  Mixer mixer = Mixer::attention;
  int window = 0;  ///< The positions that a row attends to, its own included; 0 for all.
  Rope rope = Rope::main;
  bool experts = false;  ///< A mixture of experts takes the MLP's place.
};

/// The sizes of a gated delta-rule layer.
struct DeltaShape {
  int key_heads = 0;
  int value_heads = 0;  ///< A multiple of key_heads.
  int key_dim = 0;
  int value_dim = 0;
  int conv_width = 0;
  /// Value head h goes with key head h % key_heads, as in GGUF, and not h / (their ratio).
  bool tiled_heads = false;

  /// Queries, keys and values side by side.
  int channels() const { return 2 * key_heads * key_dim + value_heads * value_dim; }
};

struct ExpertShape {
  int count = 0;
  int chosen = 0;  ///< For each token.
  int intermediate_size = 0;
  bool normalize = true;  ///< The chosen experts' probabilities are scaled to sum to 1.
};

}  // namespace tokenmill
