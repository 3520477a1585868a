#pragma once

#include <string_view>
#include <vector>

#include "model/checkpoint/tensor_layout.h"
#include "model/families/gguf_settings.h"
#include "model/families/json_settings.h"

namespace tokenmill {

/// How one kind of model is described and stored. Its computation is that of its layers.
struct Family {
  /// As config.json gives them. The first is the family's name.
  std::vector<std::string_view> model_types;
  /// What transformers assumes for the keys that config.json leaves out, as a JSON object.
  std::string_view defaults;
  void (*read_json)(const JsonFields& settings, ModelConfig& config);
  TensorLayout safetensors = {};

  std::string_view gguf_architecture;
  /// Null if GGUF files of this family are those of another, which has the rest too.
  void (*read_gguf)(const GgufSettings& settings, ModelConfig& config) = nullptr;
  /// Sets the keys that only this architecture has, without its prefix.
  void (*write_gguf)(const JsonFields& settings, const ModelConfig& config,
                     GgufMetadata& keys) = nullptr;
  TensorLayout gguf = {};
  /// Takes the place of gguf_architecture in writing, where that depends on the model.
  std::string_view (*choose_gguf_architecture)(const ModelConfig& config) = nullptr;
};

/// Both fail with the supported list, in a message that starts with `source`.
const Family& find_family(std::string_view source, std::string_view model_type);
const Family& find_gguf_family(std::string_view source, std::string_view architecture);

/// The family that a GGUF file of this model is read as.
const Family& gguf_family(const ModelConfig& config);

/// The names of the families in which this model would be written as the same GGUF architecture.
std::vector<std::string_view> families_alike_in_gguf(const ModelConfig& config);

Family llama_family();
Family mistral_family();
Family ministral3_family();
Family mixtral_family();
Family qwen2_family();
Family qwen3_family();
Family qwen3_moe_family();
Family qwen3_vl_family();
Family qwen3_vl_moe_family();
Family qwen3_5_family();
Family qwen3_5_moe_family();
Family gemma2_family();
Family gemma3_family();
Family gemma4_family();
Family gemma4_unified_family();
Family gpt_oss_family();
Family deepseek_v3_family();
Family glm4_moe_lite_family();
Family phi3_family();
Family smollm3_family();
Family granite_family();
Family granite_moe_family();
Family granite4_family();
Family nemotron_h_family();
Family nemotron_h_moe_family();
Family lfm2_family();
Family lfm2_moe_family();
Family gpt2_family();

}  // namespace tokenmill
