#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/config_rules.h"
#include "formats/gguf.h"
#include "formats/gguf_writer.h"
#include "formats/json_fields.h"
#include "model/families/rope.h"

// The parts of a GGUF file's metadata that families share.
namespace tokenmill {

/// The keys of one architecture, which all start with its name.
struct GgufSettings {
  const GgufFile& file;
  std::string source;
  std::string prefix;
  bool layers_differ = false;

  /// Also from an array that gives every layer the same or, if `layers_differ`, its least but 0.
  std::optional<int64_t> integer(const std::string& key) const;
  std::optional<double> number(const std::string& key) const { return file.number(prefix + key); }
  /// Between 1 and `limit`.
  int size(const std::string& key, int limit, std::optional<int64_t> fallback = {}) const;
  /// The value of each layer, from an array or from one number for all.
  std::vector<int64_t> by_layer(const std::string& key, const ModelConfig& config) const;
  /// A multiplier or a cap. Writers spell "none" as 0.
  float factor(const std::string& key, float fallback) const;

  /// The array of flags under `key`, if there is one. Otherwise all layers are flagged but the last
  /// of every `period`, or all if that is 0.
  std::vector<bool> layer_flags(const std::string& key, int64_t period,
                                const ModelConfig& config) const;

  const GgufFile::TensorEntry* tensor(std::string_view name) const;
  bool has_tensor_ending(std::string_view ending) const;
};

/// The same settings for an architecture whose layers differ in their sizes.
inline GgufSettings with_unlike_layers(GgufSettings settings) {
  settings.layers_differ = true;
  return settings;
}

/// Sets an array of `value(layer)`.
void write_by_layer(const std::string& key, const ModelConfig& config,
                    const std::function<int(int layer)>& value, GgufMetadata& keys);

/// RoPE's pairs, dealt in turn to the three axes of an image.
void write_rope_sections(const JsonFields& settings, const ModelConfig& config, GgufMetadata& keys);

/// Without the layers that predict further tokens, which come last and are not run.
int read_layer_count(const GgufSettings& settings);

/// What Llama has, but for RoPE. Every layer gets a default spec.
void read_dense_shape(const GgufSettings& settings, ModelConfig& config);

/// The same with RoPE on whole heads.
void read_llama_shape(const GgufSettings& settings, ModelConfig& config);

RopeSettings read_rope(const GgufSettings& settings, const ModelConfig& config);

/// Gives the window, if there is one, to the layers that the file flags, or else to all but the
/// last of every `period`.
void read_windows(const GgufSettings& settings, int period, ModelConfig& config);

/// For a window on all layers. Even a 0 is written, or a reader might restore the original's.
void write_window(const JsonFields& settings, const ModelConfig& config, GgufMetadata& keys);

/// Puts a mixture of experts in every layer.
void read_experts(const GgufSettings& settings, ModelConfig& config);

}  // namespace tokenmill
