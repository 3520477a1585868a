#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "model/task.h"

namespace tokenmill {

/// A model that is on the machine.
struct LocalModel {
  std::string name;  ///< Opens it.
  std::filesystem::path path;
  Task task;
  uint64_t bytes;  ///< Of its weights' files.
};

/// Fails, with the reason, if it is no model that can run.
LocalModel inspect_model(std::string name, const std::filesystem::path& path);

/// Those in the Hugging Face cache and in Ollama's that can run, in order of name.
std::vector<LocalModel> local_models();

}  // namespace tokenmill
