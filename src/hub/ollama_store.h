#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// The models that Ollama has downloaded, which are only ever read.
namespace tokenmill {

struct OllamaModel {
  std::string name;  ///< As Ollama lists it, with its tag.
  std::filesystem::path file;
};

/// Those that are one GGUF file, without an adapter. What cannot be read is left out.
std::vector<OllamaModel> ollama_models();

/// The tag "latest" may be left out, except where that would leave a Hugging Face id.
std::optional<std::filesystem::path> find_ollama_model(const std::string& name);

}  // namespace tokenmill
