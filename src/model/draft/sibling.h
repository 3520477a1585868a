#pragma once

#include <filesystem>
#include <vector>

#include "model/config.h"

namespace tokenmill {

/// Small models that are known to draft well for this one and are on the machine already: beside
/// it or in the Hugging Face cache, the likeliest first. Their vocabularies are yet to be compared.
std::vector<std::filesystem::path> find_siblings(const std::filesystem::path& model,
                                                 const ModelConfig& config, bool chats);

}  // namespace tokenmill
