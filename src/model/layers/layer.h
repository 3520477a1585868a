#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "model/layers/inventory.h"

namespace tokenmill {

/// What a layer remembers of a sequence between steps.
struct CacheSpec {
  enum class Kind : uint8_t { none, paged, recurrent };

  Kind kind = Kind::none;
  // Paged keys and values.
  int window = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  DeltaShape state;
};

/// Where the cache plan put that memory.
struct CachePlace {
  KvCacheId cache{};
  int group = 0;
  int index = 0;  ///< Within the group, or among the recurrent layers.
};

/// What a layer takes besides its matrices. A multiplication and an addition are two operations.
struct LayerCost {
  double token_operations = 0;
  double position_operations = 0;  ///< For each token and each position that it attends to.
  double state_bytes = 0;          ///< For each sequence.
};

/// A token mixer or a feed-forward layer. Its constructor declares its tensors and buffers; the
/// norms and the residual connection around it are the decoder's.
class Layer {
 public:
  struct Input {
    BufferId residual;
    int rows;
    Norm norm;
    CachePlace place;
    bool logit_rows_only;  ///< The result's other rows will not be read.

    LinearInput labelled(std::string_view label) const { return {label, residual, 0, rows, norm}; }
  };

  struct Output {
    BufferId buffer;
    /// Takes it to the residual's width. The decoder fuses that product with the addition.
    std::optional<Linear> projection;
    std::string_view label;
  };

  virtual ~Layer() = default;

  virtual CacheSpec cache() const { return {}; }
  virtual LayerCost cost() const { return {}; }
  virtual Output forward(Backend& backend, const Input& input) const = 0;
};

std::unique_ptr<Layer> make_attention(const Scope& scope);
std::unique_ptr<Layer> make_delta_rule(const Scope& scope);
std::unique_ptr<Layer> make_mlp(const Scope& scope);
std::unique_ptr<Layer> make_experts(const Scope& scope);

/// The buffer of this step's cosines and sines for a RoPE.
BufferId rotations_of(const Scope& scope, LayerSpec::Rope rope);

/// An MLP's matrices, as each expert has them too.
struct MlpWeights {
  MlpWeights(const Scope& scope, const Axis& inner);

  std::optional<Linear> gate;
  Linear up;
  Linear down;
};

}  // namespace tokenmill
