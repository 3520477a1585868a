#pragma once

#include <string_view>

#include "formats/gguf.h"
#include "model/checkpoint/tensor_layout.h"
#include "model/config.h"

namespace tokenmill {

// Tensors that belong to the configuration.
inline constexpr std::string_view kGgufRopeDivisors = "rope_freqs.weight";
inline constexpr std::string_view kGgufShortRopeDivisors = "rope_factors_short.weight";
inline constexpr std::string_view kGgufLongRopeDivisors = "rope_factors_long.weight";

inline bool is_gguf_setting(std::string_view tensor) {
  return tensor == kGgufRopeDivisors || tensor == kGgufShortRopeDivisors ||
         tensor == kGgufLongRopeDivisors;
}

/// The N of blk.N.NAME; 0 for a tensor outside the layers.
int gguf_layer(std::string_view tensor);

/// Refuses an architecture or a tensor type that cannot run, from headers alone.
class GgufHeaderCheck {
 public:
  /// Takes each part of one model, the first one first. Errors start with `source`.
  void check(const GgufFile& part, const std::string& source);

 private:
  std::optional<int> layers_;  ///< Those that are run.
};

/// The model that the file's metadata and tensor names describe. Refuses what the engine would get
/// wrong. All parts of a split model must be open.
ModelConfig config_from_gguf(const GgufFile& file);

TensorLayout gguf_layout(const ModelConfig& config);

}  // namespace tokenmill
