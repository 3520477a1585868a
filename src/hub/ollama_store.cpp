#include "hub/ollama_store.h"

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "base/strings.h"
#include "formats/json_fields.h"
#include "hub/blob.h"

namespace tokenmill {
namespace {

std::vector<std::filesystem::path> ollama_folders() {
  if (const char* own = std::getenv("OLLAMA_MODELS"); own != nullptr && *own != 0) return {own};
  // The second is where its service keeps them.
  std::vector<std::filesystem::path> folders = {"/usr/share/ollama/.ollama/models"};
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != 0) {
    folders.insert(folders.begin(), std::filesystem::path(home) / ".ollama/models");
  }
  return folders;
}

/// A manifest lies at HOST/NAMESPACE/MODEL/TAG.
std::string name_of_manifest(const std::filesystem::path& manifest) {
  const std::filesystem::path model = manifest.parent_path();
  const std::string space = model.parent_path().filename();
  const std::string host = model.parent_path().parent_path().filename();
  const std::string name = model.filename().string() + ":" + manifest.filename().string();
  if (!host.ends_with("ollama.ai")) return host + "/" + space + "/" + name;
  return space == "library" ? name : space + "/" + name;
}

/// The name of the blob with the weights; empty if they alone would be another model.
std::string weights_blob(const JsonFields& manifest) {
  constexpr std::string_view kAlgorithm = "sha256:";
  constexpr size_t kDigestDigits = 64;
  std::string blob;
  for (const JsonFields& layer : manifest.objects("layers")) {
    const std::string type = layer.string("mediaType").value_or("");
    if (type == "application/vnd.ollama.image.adapter") return {};
    if (type != "application/vnd.ollama.image.model") continue;
    const std::string digest = layer.string("digest").value_or("");
    if (!blob.empty() || !digest.starts_with(kAlgorithm) ||
        !is_hex(digest.substr(kAlgorithm.size()), kDigestDigits)) {
      return {};
    }
    blob = "sha256-" + digest.substr(kAlgorithm.size());
  }
  return blob;
}

}  // namespace

std::vector<OllamaModel> ollama_models() {
  constexpr int kManifestDepth = 3;
  std::vector<OllamaModel> models;
  for (const std::filesystem::path& folder : ollama_folders()) {
    std::error_code error;
    std::filesystem::recursive_directory_iterator entry(
        folder / "manifests", std::filesystem::directory_options::skip_permission_denied, error);
    for (; entry != end(entry); entry.increment(error)) {
      if (entry.depth() != kManifestDepth || !entry->is_regular_file(error)) continue;
      try {
        const std::string blob = weights_blob(JsonFields::read(entry->path()));
        if (blob.empty() || !exists(folder / "blobs" / blob)) continue;
        models.push_back({name_of_manifest(entry->path()), folder / "blobs" / blob});
      } catch (const std::runtime_error& failure) {
        log_line(LogLevel::debug,
                 fmt::format("passing over one of Ollama's models: {}", failure.what()));
      }
    }
  }
  return models;
}

std::optional<std::filesystem::path> find_ollama_model(const std::string& name) {
  const bool has_tag = name.find(':') != std::string::npos;
  if (!has_tag && std::ranges::count(name, '/') == 1) return std::nullopt;
  const std::string wanted = lowercase(has_tag ? name : name + ":latest");
  for (const OllamaModel& model : ollama_models()) {
    if (lowercase(model.name) == wanted) return model.file;
  }
  return std::nullopt;
}

}  // namespace tokenmill
