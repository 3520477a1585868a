#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"
#include "model/axis.h"

namespace tokenmill {

/// A tensor, under the name that every Checkpoint answers to. A vector has one row.
struct TensorSpec {
  enum class Kind : uint8_t {
    vector,
    projection,
    sensitive,    ///< A projection that loses so much at four bits that loading keeps eight.
    unquantized,  ///< A small projection on which much depends, such as a router.
    embeddings,
    layer_embeddings,
    positions,
    head,
  };

  std::string name;
  Axis rows;
  Axis columns;
  Kind kind;
  int layer;  ///< -1 outside the layers.
  bool is_expert;
  // What makes a matrix's inputs, where that hints at their sizes.
  std::optional<VectorId> input_norm = std::nullopt;
  std::vector<MatrixId> input_matrices = {};  ///< The inputs are the products of their outputs.

  bool is_quantizable() const {
    return kind != Kind::vector && kind != Kind::unquantized && kind != Kind::positions;
  }
  /// Whether rows are looked up in it.
  bool is_table() const {
    return kind == Kind::embeddings || kind == Kind::layer_embeddings || kind == Kind::positions;
  }
};

/// All that layers have declared. A handle is an index into one of these lists.
struct Inventory {
  struct Buffer {
    std::string_view name;
    int width;

    bool operator==(const Buffer&) const = default;
  };

  /// One layer's, as in an ExpertSet.
  struct Experts {
    std::vector<Expert> held;
    std::optional<VectorId> selection_bias;
    std::optional<VectorId> scales;
  };

  std::vector<TensorSpec> matrices;
  std::vector<TensorSpec> vectors;
  std::vector<Buffer> buffers;
  /// The buffers that pass from layer to layer: the residual, and any others after it.
  std::vector<BufferId> stream;
  std::vector<Experts> expert_sets;

  const TensorSpec& operator[](MatrixId id) const { return matrices[static_cast<int>(id)]; }
  const TensorSpec& operator[](VectorId id) const { return vectors[static_cast<int>(id)]; }
  int width(BufferId id) const { return buffers[static_cast<int>(id)].width; }
  /// The matrices, then the vectors.
  std::vector<TensorSpec> tensors() const;
};

/// A module of the model, such as "model.layers.0.mlp.", in which a layer declares what it needs.
struct Scope {
  using Kind = TensorSpec::Kind;

  const ModelConfig& config;
  const Shard& shard;
  Inventory& inventory;
  std::string prefix;
  int layer = -1;
  bool is_expert = false;

  Scope in(const std::string& module) const;

  Linear linear(const std::string& module, const Axis& outputs, const Axis& inputs,
                bool has_bias = false, Kind kind = Kind::projection) const;
  VectorId vector(const std::string& name, const Axis& width) const;
  Norm norm(const std::string& module, int width) const;
  /// Layers share the buffer of one name and width. A width of 0 declares none.
  BufferId buffer(std::string_view name, int width) const;
  /// Notes the norm on the matrices from `first` on that read the residual and have none yet.
  void note_input_norm(size_t first, const Norm& norm) const;
};

}  // namespace tokenmill
