#pragma once

#include <array>
#include <filesystem>
#include <string_view>
#include <utility>

#include "formats/json_fields.h"
#include "formats/model_config.h"
#include "formats/rope.h"
#include "formats/tensor_layout.h"

namespace tokenmill {

/// Where older tools describe their quantization in place of config.json, and the method implied.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kQuantizationFiles = {
    {{"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}}};

/// `path` itself if it is a file, else the config.json in that folder. Fails if there is none.
std::filesystem::path find_config_json(const std::filesystem::path& path);

/// The settings behind the configuration's rotary fields.
RopeSettings rope_from_json(const JsonFields& file);

/// Interprets a config.json as transformers does, and refuses what the engine would get wrong.
ModelConfig config_from_json(const JsonFields& file);

/// The same from a file, with any of kQuantizationFiles that lies beside it.
ModelConfig read_hf_config(const std::filesystem::path& config_json);

TensorLayout safetensors_layout(const ModelConfig& config);

}  // namespace tokenmill
