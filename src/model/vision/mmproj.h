#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "model/config.h"
#include "model/vision/vision_source.h"

// llama.cpp keeps a model's vision part in a GGUF file of its own, named "mmproj".
namespace tokenmill {

/// Those beside a model's file, or beside the folder of a split one, the likeliest first.
std::vector<std::filesystem::path> find_mmproj_files(const std::filesystem::path& model);

/// Whether an mmproj file is of a kind that can be used. It reads the metadata alone.
bool is_supported_projector(const GgufFile& header);

/// Fails, naming the file, unless it is for a model of this family and width.
VisionSettings read_mmproj_settings(const std::filesystem::path& mmproj,
                                    const std::filesystem::path& model, const ModelConfig& decoder,
                                    std::string_view overrides);

}  // namespace tokenmill
