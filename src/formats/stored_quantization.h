#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/dtype.h"

namespace tokenmill {

class JsonFields;

/// The names, shapes and bit order of a quantized module's tensors.
enum class ScaledLayout : uint8_t {
  awq,
  gptq_v1,
  gptq_v2,
  compressed_tensors,
  fp8,
  modelopt,
  mxfp4
};

/// What a model folder's configuration says about its quantized weights. Which modules are
/// quantized, and by which of the schemes, is read from their tensors when there are any.
struct StoredQuantization {
  struct Scheme {
    DType type;
    int bits;
    int group_inputs;       ///< Inputs that share a scale; 0 for all of them.
    int group_outputs = 1;  ///< Likewise.

    bool operator==(const Scheme&) const = default;
  };

  std::string method;  ///< As quant_method names it.
  ScaledLayout layout;
  std::vector<Scheme> schemes;  ///< The main one first.
  bool quantizes_head = false;
  std::vector<std::string> skipped;  ///< Modules' names, parts of them, or patterns.

  /// Whether the configuration alone suggests that the main scheme applies to a matrix, such as
  /// "model.layers.0.mlp.up_proj.weight".
  bool covers(std::string_view name) const;
  bool operator==(const StoredQuantization&) const = default;
};

/// Interprets a quantization_config, and refuses by name what cannot be opened. Empty if it
/// quantizes no weights.
std::optional<StoredQuantization> read_stored_quantization(const JsonFields& settings,
                                                           std::string_view default_method = "");

/// The narrowest type that holds integer codes of this many bits.
constexpr DType integer_type(int bits, bool symmetric) {
  if (bits <= 4) return symmetric ? DType::int4 : DType::int4_asymmetric;
  return symmetric ? DType::int8 : DType::int8_asymmetric;
}

}  // namespace tokenmill
