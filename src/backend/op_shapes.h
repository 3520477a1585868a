#pragma once

#include <cstdint>

namespace tokenmill {

enum class Activation : uint8_t { none, silu, gelu_tanh };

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
  bool operator==(const DeltaShape&) const = default;
};

struct ExpertShape {
  int count = 0;
  int chosen = 0;  ///< For each token.
  int intermediate_size = 0;
  bool normalize = true;  ///< The chosen experts' probabilities are scaled to sum to 1.

  bool operator==(const ExpertShape&) const = default;
};

}  // namespace tokenmill
