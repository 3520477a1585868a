#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "model/layers/inventory.h"

namespace tokenmill {

class TensorGroup;

/// What a layer remembers of a sequence between steps.
struct CacheSpec {
  enum class Kind : uint8_t { none, paged, recurrent };

  Kind kind = Kind::none;
  // Paged keys and values.
  int window = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  RecurrentShape state;
  bool is_latent = false;
  int source = -1;  ///< As LayerSpec::kv_source.
};

/// Where the cache plan put that memory.
struct CachePlace {
  KvCacheId cache{};
  int group = 0;
  int index = 0;  ///< Within the group, or among the recurrent layers.
  int layout = 0;

  Attention of(Attention op) const {
    op.cache = cache;
    op.group = group;
    op.layer = index;
    op.layout = layout;
    return op;
  }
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
    std::optional<Norm> norm;
    CachePlace place;
    bool logit_rows_only;  ///< The result's other rows will not be read.
    TensorGroup* group;    ///< Null if the layers are whole.

    LinearInput labelled(std::string_view label) const { return {label, residual, 0, rows, norm}; }
  };

  struct Output {
    BufferId buffer;
    /// Takes it to the residual's width. The decoder fuses that product with the addition.
    std::optional<Linear> projection;
    std::string_view label;
    bool is_whole = false;  ///< Every rank has all of it, and not a term of a sum over ranks.

    /// For one that has a projection.
    void project(Backend& backend, int rows, BufferId target, bool accumulate) const {
      backend.linear({label, buffer, 0, rows},
                     std::array{LinearOutput{*projection, target, accumulate}});
    }

    /// For whole layers with no norm or factor after them.
    void add_to(Backend& backend, int rows, BufferId residual) const {
      if (projection) return project(backend, rows, residual, true);
      backend.add({"residual", buffer, 0, rows}, 1, residual);
    }
  };

  virtual ~Layer() = default;

  virtual CacheSpec cache() const { return {}; }
  virtual LayerCost cost() const { return {}; }
  virtual Output forward(Backend& backend, const Input& input) const = 0;
};

std::unique_ptr<Layer> make_attention(const Scope& scope);
std::unique_ptr<Layer> make_latent_attention(const Scope& scope);
std::unique_ptr<Layer> make_delta_rule(const Scope& scope);
std::unique_ptr<Layer> make_mamba(const Scope& scope);
std::unique_ptr<Layer> make_short_convolution(const Scope& scope);
std::unique_ptr<Layer> make_mlp(const Scope& scope);
std::unique_ptr<Layer> make_shared_expert(const Scope& scope);
std::unique_ptr<Layer> make_experts(const Scope& scope);
std::unique_ptr<Layer> make_mlp_and_experts(const Scope& scope);
/// The first runs once, on the embeddings, and fills layer_inputs_of(). The second is a layer's.
std::unique_ptr<Layer> make_layer_embeddings(const Scope& scope);
std::unique_ptr<Layer> make_layer_input(const Scope& scope);

/// The buffer of every layer's embedding of each token.
BufferId layer_inputs_of(const Scope& scope);

/// The buffers in which layer `source` hands on its keys, not yet rotated, and its values.
std::array<BufferId, 2> shared_kv_of(const Scope& scope, int source);

/// Of a layer whose state has this shape.
LayerCost recurrent_cost(const RecurrentShape& shape);

/// The buffer of this step's cosines and sines for a RoPE.
BufferId rotations_of(const Scope& scope, LayerSpec::Rope rope);

/// An MLP's matrices, as each expert has them too.
struct MlpWeights {
  MlpWeights(const Scope& scope, const Axis& inner, int width, bool has_bias);

  std::optional<Linear> gate;
  Linear up;
  Linear down;
};

}  // namespace tokenmill
