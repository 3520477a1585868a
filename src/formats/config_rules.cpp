#include "formats/config_rules.h"

#include "base/error.h"

namespace tokenmill {

int checked_size(std::string_view source, std::string_view name, std::optional<int64_t> size,
                 int limit) {
  if (!size) fail("{}: {} is missing", source, name);
  return static_cast<int>(checked_range(source, name, static_cast<double>(*size), 1, limit));
}

double checked_range(std::string_view source, std::string_view name, double value, double low,
                     double high) {
  if (value >= low && value <= high) return value;
  fail("{}: {} is {}; it must be between {} and {}", source, name, value, low, high);
}

float checked_epsilon(std::string_view source, std::string_view name, double value) {
  return static_cast<float>(checked_range(source, name, value, 1e-30, 1));
}

float checked_factor(std::string_view source, std::string_view name, double value) {
  return static_cast<float>(checked_range(source, name, value, 1e-6, 1e6));
}

void check_layer_count(std::string_view source, std::string_view name, size_t count,
                       const ModelConfig& config) {
  if (count >= static_cast<size_t>(config.layers)) return;
  fail("{}: {} has {} entries for {} layers", source, name, count, config.layers);
}

void simplify_layers(ModelConfig& config) {
  bool all_default = true;
  for (LayerSpec& spec : config.layer_specs) {
    if (spec.window >= config.max_positions) spec.window = 0;
    all_default = all_default && spec.mixer == LayerSpec::Mixer::attention && spec.window == 0 &&
                  spec.rope == LayerSpec::Rope::main && !spec.experts;
  }
  if (all_default) config.layer_specs.clear();
}

void check_heads(std::string_view source, const ModelConfig& config) {
  if (config.heads % config.kv_heads != 0) {
    fail("{}: {} attention heads cannot be shared evenly among {} key-value heads", source,
         config.heads, config.kv_heads);
  }
  if (config.head_dim % 2 != 0) {
    fail("{}: the head size is {}; rotary positions need an even one", source, config.head_dim);
  }
}

void fail_unsupported(std::string_view source, std::string_view feature) {
  fail("{}: the model uses {}, which is not supported", source, feature);
}

}  // namespace tokenmill
