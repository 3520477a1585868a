#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_config.h"
#include "formats/tensor.h"

// How the tensors of model_tensors.h are made from those that a file stores.
namespace tokenmill {

/// A stored module, and the modules whose rows it holds one after another. Names lack the model's
/// and the layer's prefix and ".weight" or ".bias". A '*' is an expert's number; a stored module
/// without one holds all the experts in turn.
struct TensorRule {
  enum class Storage : uint8_t {
    plain,
    transposed,
    channel_taps,  ///< A vector, stored with a row for each channel of a convolution.
  };

  std::string_view stored;
  std::vector<std::string_view> parts;
  Storage storage = Storage::plain;
  float (*convert)(float) = nullptr;  ///< From each value of a stored vector.
};

/// The rules for norms that multiply by one more than their stored weights.
std::vector<TensorRule> norms_stored_less_one(const std::vector<std::string_view>& modules);

struct TensorLayout {
  /// A module comes from the first of its rules that the file can satisfy. One without rules is
  /// stored under its own name.
  std::vector<TensorRule> rules = {};
  bool interleaved_rotary = false;  ///< Queries and keys alternate the halves of each head.
  std::string_view layer_prefix = "layers.";
  std::vector<std::string_view> model_prefixes = {""};  ///< Each is tried.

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

/// Every name under which a file may store a part of the model, with '*' for an expert's number.
std::set<std::string> stored_tensor_names(const TensorLayout& layout, const ModelConfig& config);

}  // namespace tokenmill
