#include "model/local_models.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "hub/ollama_store.h"
#include "model/checkpoint/weight_files.h"
#include "model/resolve.h"

namespace tokenmill {
namespace {

/// A GGUF file's, within its snapshot.
std::string name_in_repository(const std::filesystem::path& file) {
  std::filesystem::path snapshot = file;
  while (snapshot.has_relative_path() && snapshot.parent_path().filename() != "snapshots") {
    snapshot = snapshot.parent_path();
  }
  return file.lexically_relative(snapshot);
}

}  // namespace

LocalModel inspect_model(std::string name, const std::filesystem::path& path) {
  require_supported(path);
  LocalModel model{std::move(name), path, task_of(path), 0};
  for (const std::filesystem::path& file : WeightFiles(path).files())
    model.bytes += file_size(file);
  return model;
}

std::vector<LocalModel> local_models() {
  std::vector<LocalModel> models;
  // Other programs share these caches, and keep models of all kinds there.
  const auto add = [&](const std::string& name, const std::filesystem::path& path) {
    try {
      models.push_back(inspect_model(name, path));
    } catch (const std::runtime_error& error) {
      log_line(LogLevel::debug, fmt::format("not listing {}: {}", name, error.what()));
    }
  };
  for (const std::string& id : cached_model_ids()) {
    for (const std::filesystem::path& path : cached_model_paths(id)) {
      add(is_directory(path) ? id : id + ":" + name_in_repository(path), path);
    }
  }
  for (const OllamaModel& model : ollama_models()) add(model.name, model.file);
  std::ranges::stable_sort(models, {}, &LocalModel::name);
  return models;
}

}  // namespace tokenmill
