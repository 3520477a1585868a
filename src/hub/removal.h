#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tokenmill {

/// What goes when a model leaves the Hugging Face cache.
struct Removal {
  std::string what;                           ///< For a question to the user.
  std::vector<std::filesystem::path> models;  ///< The folders or GGUF files that could be loaded.
  std::vector<std::filesystem::path> paths;   ///< To remove, with all that is in them.

  uint64_t bytes() const;
};

/// A whole repository, or one GGUF model of it in every revision. Fails for a model that is not in
/// the cache, as a path or one of Ollama's is not.
Removal plan_removal(const std::string& model);

}  // namespace tokenmill
