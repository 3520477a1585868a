#pragma once

#include <filesystem>

#include "formats/json_fields.h"
#include "model/checkpoint/tensor_layout.h"
#include "model/config.h"

namespace tokenmill {

/// A config.json's settings for its text model, with its family's defaults.
JsonFields text_settings(const JsonFields& file);

/// Interprets a config.json as transformers does, and refuses what the engine would get wrong.
ModelConfig config_from_json(const JsonFields& file);

/// The same from a file, with any of kQuantizationFiles that lies beside it.
ModelConfig read_hf_config(const std::filesystem::path& config_json);

TensorLayout safetensors_layout(const ModelConfig& config);

}  // namespace tokenmill
