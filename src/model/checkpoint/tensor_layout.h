#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/tensor.h"
#include "model/config.h"

// How the tensors that layers declare are made from those that a file stores.
namespace tokenmill {

struct TensorSpec;

/// A stored module, and the modules whose rows it holds one after another. Names lack the model's
/// and the layer's prefix and ".weight" or ".bias". A '*' is an expert's number; a stored module
/// without one holds all the experts in turn.
struct TensorRule {
  enum class Storage : uint8_t {
    plain,
    transposed,
    // These only give a file's shapes one more dimension, for a row or a matrix of each thing.
    by_channel,
    by_value,
    by_key_head,
    by_head,
  };

  /// For a module that is a rearranged part of a stored one.
  struct Derivation {
    std::pair<int64_t, int64_t> (*stored_shape)(const ModelConfig& config);
    Tensor (*derive)(Tensor stored, const ModelConfig& config);
  };

  std::string_view stored;
  std::vector<std::string_view> parts;
  Storage storage = Storage::plain;
  float (*convert)(float) = nullptr;  ///< From each value of a stored vector.
  bool alternating = false;           ///< The parts take turns, an output each.
  const Derivation* derivation = nullptr;
};

/// The rules for norms that multiply by one more than their stored weights.
std::vector<TensorRule> norms_stored_less_one(const std::vector<std::string_view>& modules);

struct TensorLayout {
  /// A module comes from the first of its rules that the file can satisfy. One without rules is
  /// stored under its own name.
  std::vector<TensorRule> rules = {};
  bool interleaved_rotary = false;  ///< Queries and keys alternate the halves of each head.
  bool fused_qkv = false;           ///< llama.cpp wants queries, keys and values in one tensor.
  std::string_view layer_prefix = "layers.";
  std::vector<std::string_view> model_prefixes = {""};  ///< Each is tried.
  std::vector<std::string_view> spare = {};  ///< Stored modules that a layer may have and not use.

  /// Adds a format's usual rules for the modules that have none yet.
  void fall_back_on(const std::vector<TensorRule>& usual);
};

/// A stored tensor; empty if there is none. Packed codes can be understood only with the shape that
/// is expected of them.
using StoredTensors =
    std::function<std::optional<Tensor>(const std::string& name, int64_t rows, int64_t columns)>;

/// Empty if the files lack it. Fails, naming the file, if what they store has another shape.
std::optional<Tensor> find_tensor(const TensorLayout& layout, const ModelConfig& config,
                                  const StoredTensors& stored, const std::string& name,
                                  int64_t rows, int64_t columns);

/// Where a file that is being written puts a tensor: by the first of its rules.
struct StoredPlace {
  std::string name;
  std::vector<int64_t> shape;  ///< Of all that is stored under that name, outermost first.
  std::vector<int64_t> rows;   ///< Of each of the tensor's rows, or of each value of a bias.
};

StoredPlace stored_place(const TensorLayout& layout, const ModelConfig& config,
                         const TensorSpec& spec);

/// Every place where a file may have a matrix, as outputs by inputs. Derived ones have none.
std::vector<StoredPlace> stored_places(const TensorLayout& layout, const ModelConfig& config,
                                       const TensorSpec& spec);

/// Every name under which a file may store a part of the model, with '*' for an expert's number.
std::set<std::string> stored_tensor_names(const TensorLayout& layout, const ModelConfig& config);

}  // namespace tokenmill
