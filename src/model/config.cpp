#include "model/config.h"

#include "base/error.h"

namespace tokenmill {

void check_layer_count(std::string_view source, std::string_view name, size_t count,
                       const ModelConfig& config) {
  if (count >= static_cast<size_t>(config.layers)) return;
  fail("{}: {} has {} entries for {} layers", source, name, count, config.layers);
}

void simplify_layers(ModelConfig& config) {
  bool all_default = true;
  for (LayerSpec& spec : config.layer_specs) {
    if (spec.window >= config.max_positions) spec.window = 0;
    all_default = all_default && spec == LayerSpec{};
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

}  // namespace tokenmill
