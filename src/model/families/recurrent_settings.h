#pragma once

#include <string>
#include <vector>

#include "model/checkpoint/tensor_layout.h"
#include "model/families/gguf_settings.h"

// What the families with recurrent layers share.
namespace tokenmill {

/// Makes the flagged layers recurrent. Fails unless config.recurrent is consistent and a layer
/// still attends.
void place_recurrent_layers(std::string_view source, const std::vector<bool>& recurrent,
                            ModelConfig& config);

/// GGUF's ssm keys.
RecurrentShape read_state_shape(const GgufSettings& settings, RecurrentShape::Kind kind);
void write_state_shape(const RecurrentShape& shape, GgufMetadata& keys);

/// GGUF marks a layer that does not attend by having no KV heads.
std::vector<bool> layers_without_heads(const GgufSettings& settings, const ModelConfig& config);
void write_layers_with_heads(const ModelConfig& config, GgufMetadata& keys);

/// Refuses a Mamba-2 whose time steps are limited, or whose `activation` key is not SiLU.
void check_mamba(const JsonFields& settings, std::string_view activation);
/// The shape and the biases.
void read_mamba(const GgufSettings& settings, ModelConfig& config);
std::vector<TensorRule> mamba_gguf_rules();

/// From the logarithm that safetensors files store.
float decay_rate_of(float logarithm);

}  // namespace tokenmill
