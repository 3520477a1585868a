#include "hub/model_settings.h"

#include <algorithm>

#include "base/json_member.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"

namespace tokenmill {
namespace {

/// Whether its only use is to embed.
bool has_no_head(const std::filesystem::path& folder) {
  const auto is_bare = [](const std::string& name) {
    return name.ends_with("ForMaskedLM") ||
           (name.ends_with("Model") && !name.ends_with("HeadModel"));
  };
  return std::ranges::any_of(JsonFields::read(folder / "config.json").strings("architectures"),
                             is_bare);
}

}  // namespace

// All are asked for by name: other programs cache a model without them.
void fetch_sentence_modules(Repository& repository, bool weights) {
  if (!repository.fetch("modules.json")) {
    if (!weights || repository.lacks("modules.json") || !has_no_head(repository.snapshot())) return;
    fail(
        "{} is cached without modules.json, which says how it is pooled; start once with access to "
        "the hub, or if it has none give the folder {}",
        repository.id(), repository.snapshot().string());
  }
  repository.fetch("config_sentence_transformers.json");
  repository.fetch("sentence_bert_config.json");
  for (const Json& module : read_json_file(repository.snapshot() / "modules.json")) {
    const std::string_view folder = json_text(module, "path");
    const std::string_view type = json_text(module, "type");
    if (folder.empty()) continue;
    const std::string config = fmt::format("{}/config.json", folder);
    const bool is_dense = type.ends_with(".Dense");
    if (!repository.fetch(config) && (is_dense || type.ends_with(".Pooling"))) {
      fail("{} has no {}", repository.id(), config);
    }
    const std::string tensors = fmt::format("{}/{}", folder, kSafetensorsName);
    if (weights && is_dense && !repository.fetch(tensors)) {
      fail("{} has no {}; PyTorch .bin files are not supported", repository.id(), tensors);
    }
  }
}

void fetch_processor_settings(Repository& repository) {
  repository.fetch("preprocessor_config.json");
  repository.fetch("processor_config.json");
}

}  // namespace tokenmill
