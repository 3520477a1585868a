#pragma once

#include <set>
#include <string>
#include <vector>

namespace tokenmill {

/// The language models among a repository's GGUF files. A split model is listed by its first part.
std::vector<std::string> gguf_models(const std::set<std::string>& files);

/// Those that `type`, such as Q8_0, may mean. No type means the only model, or else Q4_K_M.
std::vector<std::string> choose_gguf_models(const std::vector<std::string>& models,
                                            const std::string& type);

}  // namespace tokenmill
