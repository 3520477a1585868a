#include "hub/resolve.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/log.h"
#include "formats/checkpoint.h"
#include "formats/families/family.h"
#include "formats/gguf.h"
#include "formats/hf_config.h"
#include "formats/safetensors.h"
#include "hub/repository.h"

namespace tokenmill {
namespace {

using FileNames = std::set<std::string>;

/// How long a model that is already cached waits to hear of a newer commit.
constexpr std::chrono::seconds kUpdateTimeout(3);

/// OWNER/NAME, or OWNER/NAME:CHOICE for one GGUF file, by its name or its type.
struct HubName {
  std::string id;
  std::string choice;
};

std::optional<HubName> parse_hub_name(const std::string& model) {
  const size_t colon = model.find(':');
  HubName name{model.substr(0, colon), colon != std::string::npos ? model.substr(colon + 1) : ""};
  const std::filesystem::path extension = std::filesystem::path(name.id).extension();
  const bool is_id = std::ranges::count(name.id, '/') == 1 && is_safe_name(name.id) &&
                     url_encode(name.id, "/") == name.id && extension != ".gguf" &&
                     extension != ".json" && extension != ".safetensors";
  return is_id ? std::optional(name) : std::nullopt;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

bool has_safetensors(const FileNames& files) {
  return files.contains(std::string(kSafetensorsName)) ||
         files.contains(std::string(kSafetensorsIndexName));
}

/// The language models among the GGUF files, narrowed to those of the type `choice` if given. A
/// split model is listed by its first part.
std::vector<std::string> gguf_files(const FileNames& files, const std::string& choice = "") {
  std::vector<std::string> found;
  const std::string ending = lower_case(choice) + ".gguf";
  for (const std::string& file : files) {
    std::string name = "/" + lower_case(file);
    if (const auto parts = gguf_part_names(file); parts.size() > 1) {
      if (file != parts[0]) continue;
      name = name.substr(0, name.rfind("-00001-of-")) + ".gguf";
    }
    if (!name.ends_with(ending) || name.find("mmproj") != std::string::npos) continue;
    // F16 must not choose BF16.
    const auto before = static_cast<unsigned char>(name[name.size() - ending.size() - 1]);
    if (choice.empty() || std::isalnum(before) == 0) found.push_back(file);
  }
  return found;
}

void require_file(Repository& repository, const std::string& name,
                  const StartCheck& check_start = {}) {
  if (!repository.fetch(name, check_start)) fail("{} has no {}", repository.id(), name);
}

std::filesystem::path fetch_gguf(Repository& repository, const std::string& choice,
                                 ModelParts parts) {
  // Only the tokenizer of a model that cannot run is of any use.
  const auto check_architecture = [&](std::string_view architecture) {
    if (parts == ModelParts::text || architecture.empty()) return;
    find_gguf_family(repository.id(), architecture);
  };
  std::string file = choice;
  if (!choice.ends_with(".gguf")) {
    const Repository::Listing listing = repository.list();
    const std::vector<std::string> matches = gguf_files(listing.files, choice);
    if (matches.size() != 1) {
      const std::vector<std::string> all = gguf_files(listing.files);
      if (all.empty()) fail("{0} lists no GGUF files; name one as {0}:FILE.gguf", repository.id());
      fail<UsageError>("choose one of the GGUF files of {0}, as {0}:TYPE or {0}:FILE.gguf: {1}",
                       repository.id(), fmt::join(all, ", "));
    }
    check_architecture(listing.gguf_architecture);
    file = matches[0];
  }
  std::vector<std::string> names = gguf_part_names(file);
  if (parts == ModelParts::text) names.resize(1);
  // A file that is named outright, or comes from a mirror, has had no listing to vouch for it.
  const auto check_start = [&](std::string_view start) {
    check_architecture(leading_gguf_architecture(start).value_or(""));
  };
  for (const std::string& name : names) require_file(repository, name, check_start);
  return repository.snapshot() / names[0];
}

void fetch_text_files(Repository& repository, const FileNames& listed) {
  for (const std::string& name : listed) {
    if (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja")) {
      repository.fetch(name);
    }
  }
  for (const char* name :
       {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
        "chat_template.jinja", "chat_template.json"}) {
    repository.fetch(name);
  }
  // Last, so that having it means having the rest.
  require_file(repository, "tokenizer.json");
}

void fetch_weights(Repository& repository) {
  if (repository.fetch(std::string(kSafetensorsName))) return;
  if (!repository.fetch(std::string(kSafetensorsIndexName))) {
    fail("{} has no safetensors weights ({} or {}); PyTorch .bin files are not supported",
         repository.id(), kSafetensorsName, kSafetensorsIndexName);
  }
  FileNames shards;
  for (const auto& [tensor, shard] :
       read_weight_map(repository.snapshot() / kSafetensorsIndexName)) {
    shards.insert(shard);
  }
  for (const std::string& shard : shards) require_file(repository, shard);
}

std::filesystem::path fetch_model(Repository& repository, const std::string& choice,
                                  ModelParts parts) {
  if (!choice.empty()) return fetch_gguf(repository, choice, parts);
  FileNames files = repository.cached_files();
  const bool seen_before = files.contains("config.json") &&
                           (parts == ModelParts::config || files.contains("tokenizer.json")) &&
                           (parts != ModelParts::everything || has_safetensors(files));
  if (!seen_before) files = repository.list().files;
  if (!has_safetensors(files) && !gguf_files(files).empty()) {
    return fetch_gguf(repository, choice, parts);
  }

  require_file(repository, "config.json");
  for (const auto& [name, method] : kQuantizationFiles) {
    if (files.contains(std::string(name))) repository.fetch(std::string(name));
  }
  // Refuses a model that cannot run before its gigabytes are fetched.
  if (parts == ModelParts::everything) read_model_config(repository.snapshot());
  if (parts != ModelParts::config) fetch_text_files(repository, files);
  if (parts == ModelParts::everything) fetch_weights(repository);
  return repository.snapshot();
}

std::filesystem::path resolve_hub_name(const HubName& name, const std::string& revision,
                                       ModelParts parts) {
  HubSettings settings = HubSettings::from_environment();
  std::optional<std::filesystem::path> cached;
  try {
    Repository repository(settings, name.id, revision);
    cached = fetch_model(repository, name.choice, parts);
  } catch (const Error& error) {
    if (settings.offline) {
      fail("HF_HUB_OFFLINE is set, and in the cache {}: {}", settings.cache.string(), error.what());
    }
  }
  if (cached && settings.offline) return *cached;

  if (cached) settings.metadata_timeout = std::min(settings.metadata_timeout, kUpdateTimeout);
  try {
    Repository repository(settings, name.id, revision);
    repository.connect(name.choice.ends_with(".gguf") ? name.choice : "config.json",
                       cached ? 1 : 3);
    std::filesystem::path path = fetch_model(repository, name.choice, parts);
    // A newer commit fetched without its weights must not hide a whole one from offline starts.
    repository.save_revision(parts == ModelParts::everything);
    return path;
  } catch (const UsageError&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (!cached) throw;
    log_warning("using the cached copy of {}: {}", name.id, error.what());
    return *cached;
  }
}

}  // namespace

std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts) {
  std::error_code error;
  if (std::filesystem::exists(model, error)) return model;
  const std::optional<HubName> name = parse_hub_name(model);
  if (!name && error) fail("cannot open {}: {}", model, error.message());
  if (!name) fail("{} does not exist, and is not a Hugging Face id such as owner/name", model);
  if (!revision.empty() && !is_safe_name(revision)) {
    fail<UsageError>("'{}' is not a branch, a tag or a commit", revision);
  }
  try {
    return resolve_hub_name(*name, revision.empty() ? "main" : revision, parts);
  } catch (const std::filesystem::filesystem_error& failure) {
    fail("cannot use {}: {}; HF_HOME moves the cache", failure.path1().string(),
         failure.code().message());
  }
}

}  // namespace tokenmill
