#include "quantize/supported_models.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace tokenmill::quantize {

ModelConfig writable_config(std::string_view source, ModelConfig config) {
  constexpr std::array<std::string_view, 4> kWritable = {"llama", "mistral", "qwen2", "qwen3"};
  const auto refuse = [&](std::string_view what) {
    fail(
        "{}: quantize does not support {} (supported: dense {}); --quantization int8 or int4 "
        "rounds any model while it loads",
        source, what, fmt::join(kWritable, ", "));
  };
  if (std::ranges::count(kWritable, config.architecture) == 0) {
    refuse(fmt::format("the architecture '{}'", config.architecture));
  }
  if (config.architecture == "mistral") config.architecture = "llama";
  if (config.experts.count > 0) refuse("a mixture of experts");
  if (config.activation != Activation::silu) refuse("another activation than SiLU");
  if (!config.long_rope_frequencies.empty()) refuse("LongRoPE");
  const int window = config.architecture == "llama" ? config.layer(0).window : 0;
  for (const LayerSpec& spec : config.layer_specs) {
    if (spec.window != window) refuse("sliding windows on chosen layers");
  }
  return config;
}

}  // namespace tokenmill::quantize
