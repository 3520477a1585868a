#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "hub/removal.h"
#include "model/task.h"

namespace tokenmill {

/// What looks like a model in the Hugging Face cache or in Ollama's.
struct StoredModel {
  std::string name;
  std::filesystem::path path;
};

/// In order of name. It opens no model's files.
std::vector<StoredModel> stored_models();

/// A model that is on the machine.
struct LocalModel {
  std::string name;  ///< Opens it.
  std::filesystem::path path;
  Task task;
  uint64_t bytes;  ///< Of its weights' files.
};

/// Fails, with the reason, if it is no model that can run.
LocalModel inspect_model(std::string name, const std::filesystem::path& path);

/// The stored models that can run.
std::vector<LocalModel> local_models();

/// plan_removal(), with what `build` has packed of those models for one rank.
Removal plan_model_removal(const std::string& model);

}  // namespace tokenmill
