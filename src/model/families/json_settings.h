#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "formats/config_rules.h"
#include "formats/json_fields.h"
#include "model/families/rope.h"

// The parts of config.json that families share. `settings` are the text model's.
namespace tokenmill {

/// The size under `key`, or else `fallback`: between 1 and `limit`.
int read_size(const JsonFields& settings, std::string_view key, int limit,
              std::optional<int64_t> fallback = {});

/// A multiplier or a cap, which is positive; `fallback` if it is absent.
float read_factor(const JsonFields& settings, std::string_view key, float fallback);

Activation read_activation(const JsonFields& settings, std::string_view key);

/// Also the exact GELU. A decoder's "gelu" is refused, since Gemma's files mean the tanh form by
/// it.
Activation read_encoder_activation(const JsonFields& settings, std::string_view key);

/// What Llama has, but for RoPE and biases. Every layer gets a default spec.
void read_dense_shape(const JsonFields& settings, ModelConfig& config);

/// The same with RoPE on whole heads.
void read_llama_shape(const JsonFields& settings, ModelConfig& config);

void read_attention_bias(const JsonFields& settings, ModelConfig& config);

/// From the older spelling or the newer, which may have settings for each type of layer.
RopeSettings read_rope(const JsonFields& settings, const ModelConfig& config);

/// Lays one object of RoPE parameters over `rope`.
void read_rope_parameters(const JsonFields& fields, int max_positions, RopeSettings& rope);

/// Which layers are of one of the types `special`, by layer_types or else by `usually`. Fails if
/// any other is not full attention.
std::vector<bool> read_layer_types(const JsonFields& settings, const ModelConfig& config,
                                   std::initializer_list<std::string_view> special,
                                   const std::function<bool(int layer)>& usually);

/// Gives sliding_window, if there is one, to the layers of the type sliding_attention.
void read_windows(const JsonFields& settings, ModelConfig& config,
                  const std::function<bool(int layer)>& usually_slides);

/// Puts a mixture of experts in every layer.
void read_experts(const JsonFields& settings, int intermediate_size, ModelConfig& config);

}  // namespace tokenmill
