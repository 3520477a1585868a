#include "model/local_models.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "hub/ollama_store.h"
#include "model/checkpoint/weight_files.h"
#include "model/load.h"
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

std::vector<StoredModel> stored_models() {
  std::vector<StoredModel> models;
  for (const std::string& id : cached_model_ids()) {
    for (const std::filesystem::path& path : cached_model_paths(id)) {
      models.push_back({is_directory(path) ? id : id + ":" + name_in_repository(path), path});
    }
  }
  for (const OllamaModel& model : ollama_models()) models.push_back({model.name, model.file});
  std::ranges::stable_sort(models, {}, &StoredModel::name);
  return models;
}

std::vector<LocalModel> local_models() {
  std::vector<LocalModel> models;
  for (const auto& [name, path] : stored_models()) {
    // Other programs share these caches, and keep models of all kinds there.
    try {
      models.push_back(inspect_model(name, path));
    } catch (const std::runtime_error& error) {
      log_line(LogLevel::debug, fmt::format("not listing {}: {}", name, error.what()));
    }
  }
  return models;
}

Removal plan_model_removal(const std::string& model) {
  Removal removal = plan_removal(model);
  for (const std::filesystem::path& path : removal.models) {
    for (const auto rounding : {Quantization::none, Quantization::int8, Quantization::int4}) {
      const auto cache = weight_cache_path(path, {.quantization = rounding});
      if (cache && exists(*cache)) removal.paths.push_back(*cache);
    }
  }
  return removal;
}

}  // namespace tokenmill
