#include "hub/removal.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/gguf.h"
#include "hub/gguf_choice.h"
#include "hub/model_name.h"
#include "hub/ollama_store.h"
#include "hub/repository.h"

namespace tokenmill {
namespace {

/// A file of any revision.
struct CachedFile {
  std::string name;
  std::filesystem::path snapshot;

  std::filesystem::path path() const { return snapshot / name; }
};

std::vector<CachedFile> files_of_all_revisions(const std::filesystem::path& repository) {
  std::vector<CachedFile> files;
  if (!exists(repository / "snapshots")) return files;
  for (const auto& snapshot : std::filesystem::directory_iterator(repository / "snapshots")) {
    if (!snapshot.is_directory()) continue;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(snapshot)) {
      if (entry.is_regular_file())
        files.push_back({entry.path().lexically_relative(snapshot), snapshot});
    }
  }
  return files;
}

/// A blob goes with the last file that leads to it.
void add_gguf(const std::filesystem::path& repository, const std::vector<CachedFile>& files,
              const std::string& model, Removal& removal) {
  const std::vector<std::string> parts = gguf_part_names(model);
  std::set<std::filesystem::path> freed;
  std::set<std::filesystem::path> kept;
  for (const CachedFile& file : files) {
    const bool goes = std::ranges::count(parts, file.name) > 0;
    (goes ? freed : kept).insert(canonical(file.path()));
    if (goes) removal.paths.push_back(file.path());
    if (file.name == parts[0]) removal.models.push_back(file.path());
  }
  const std::filesystem::path blobs = weakly_canonical(repository / "blobs");
  for (const std::filesystem::path& blob : freed) {
    if (blob.parent_path() == blobs && !kept.contains(blob)) removal.paths.push_back(blob);
  }
}

}  // namespace

uint64_t Removal::bytes() const {
  uint64_t total = 0;
  const auto count = [&](const std::filesystem::path& path) {
    if (is_regular_file(symlink_status(path))) total += file_size(path);
  };
  for (const std::filesystem::path& path : paths) {
    count(path);
    if (!is_directory(symlink_status(path))) continue;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) count(entry);
  }
  return total;
}

Removal plan_removal(const std::string& model) {
  std::error_code error;
  if (std::filesystem::exists(model, error)) {
    fail<UsageError>("{} is a path, and only downloads are removed", model);
  }
  if (find_ollama_model(model)) fail<UsageError>("{0} is Ollama's; use 'ollama rm {0}'", model);
  const std::optional<HubName> name = parse_hub_name(model);
  const HubSettings settings = HubSettings::from_environment();
  const std::filesystem::path repository =
      name ? Repository(settings, name->id, "main").folder() : "";
  if (!name || !exists(repository))
    fail("{} is not in the cache {}", model, settings.cache.string());

  const std::vector<CachedFile> files = files_of_all_revisions(repository);
  Removal removal;
  if (!name->choice.empty()) {
    std::set<std::string> names;
    for (const CachedFile& file : files) names.insert(file.name);
    const std::string chosen = choose_cached_gguf(*name, names);
    removal.what = name->id + ":" + chosen;
    add_gguf(repository, files, chosen, removal);
    return removal;
  }
  removal = {"all files and revisions of " + name->id, {}, {repository}};
  for (const CachedFile& file : files) {
    if (file.name == "config.json") removal.models.push_back(file.snapshot);
    if (file.name.ends_with(".gguf")) removal.models.push_back(file.path());
  }
  return removal;
}

}  // namespace tokenmill
