#include "hub/resolve.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "base/log.h"
#include "base/suggestion.h"
#include "formats/damage.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "hub/gguf_choice.h"
#include "hub/model_name.h"
#include "hub/model_settings.h"
#include "hub/ollama_store.h"
#include "hub/repository.h"

namespace tokenmill {
namespace {

using FileNames = std::set<std::string>;

/// How long a model that is already cached waits to hear of a newer commit.
constexpr std::chrono::seconds kUpdateTimeout(3);

constexpr size_t kLongestShortName = 64;

bool has_safetensors(const FileNames& files) {
  return files.contains(std::string(kSafetensorsName)) ||
         files.contains(std::string(kSafetensorsIndexName));
}

void require_file(Repository& repository, const std::string& name) {
  if (!repository.fetch(name)) fail("{} has no {}", repository.id(), name);
}

[[noreturn]] void fail_without_listing(const Repository& repository, std::string_view failure) {
  fail("cannot list the files of {0} ({1}); for a GGUF model, name the file as {0}:FILE.gguf",
       repository.id(), failure);
}

std::string choose_gguf(Repository& repository, const std::string& type) {
  const Repository::Listing listing = repository.list();
  if (const auto file = choose_gguf_model(listing.files, type)) return *file;
  const std::vector<std::string> models = gguf_models(listing.files);
  if (!listing.failure.empty()) fail_without_listing(repository, listing.failure);
  if (models.empty()) fail("{0} lists no GGUF files; name one as {0}:FILE.gguf", repository.id());
  fail<UsageError>("choose one of the GGUF files of {0}, as {0}:TYPE or {0}:FILE.gguf: {1}",
                   repository.id(), fmt::join(models, ", "));
}

/// Shows `inspect` a GGUF file's header, and fetches little more. False if there is no such file.
bool inspect_gguf_header(Repository& repository, const std::string& name, const auto& inspect) {
  const std::string source = fmt::format("{}:{}", repository.id(), name);
  return repository.check_start(name, [&](const std::filesystem::path& start) {
    std::optional<GgufFile> part;
    try {
      part.emplace(start);
    } catch (const TruncatedError&) {
      return false;
    } catch (const Error& error) {
      fail("{}: {}", source, error.what());
    }
    inspect(*part, source);
    return true;
  });
}

/// Refuses a model that cannot run before the weights of any of its parts are fetched.
void check_gguf_headers(Repository& repository, const std::vector<std::string>& names,
                        const SupportCheck& support) {
  auto check_part = support.gguf;
  for (const std::string& name : names) {
    if (!inspect_gguf_header(repository, name, std::ref(check_part))) {
      fail("{} has no {}", repository.id(), name);
    }
  }
}

/// Fetches the file if `judge` accepts its header. False if there is no such file.
bool fetch_if_of_use(Repository& repository, const std::string& name,
                     const std::function<bool(const GgufFile&)>& judge) {
  bool is_of_use = false;
  const auto inspect = [&](const GgufFile& header, const std::string& /*source*/) {
    is_of_use = judge(header);
  };
  if (name.empty() || !inspect_gguf_header(repository, name, inspect)) return false;
  if (is_of_use) require_file(repository, name);
  return true;
}

void fetch_mtp_file(Repository& repository, const std::string& model, const SupportCheck& support) {
  if (!support.mtp) return;
  const std::string name = choose_mtp_file(repository.list().files, model);
  if (name.empty() || repository.cached_files().contains(name)) return;
  try {
    if (!support.mtp(GgufFile(repository.snapshot() / model))) {
      fetch_if_of_use(repository, name, support.mtp);
    }
  } catch (const Error& error) {
    log_warning("going on without the drafter {}: {}", name, error.what());
  }
}

void fetch_projector(Repository& repository, const std::string& model,
                     const SupportCheck& support) {
  if (!support.projector) return;
  const Repository::Listing listing = repository.list();
  std::vector<std::string> names = {choose_projector(listing.files, model)};
  if (repository.cached_files().contains(names[0])) return;
  if (!listing.failure.empty()) {  // These are the customary names.
    const std::filesystem::path path = model;
    names = {path.parent_path() / ("mmproj-" + path.filename().string()), "mmproj-F16.gguf"};
  }
  for (const std::string& name : names) {
    if (fetch_if_of_use(repository, name, support.projector)) return;
  }
}

std::filesystem::path fetch_gguf(Repository& repository, const std::string& choice,
                                 ModelParts parts, const SupportCheck& check) {
  // The tokenizer is of use even if the model cannot run.
  const bool must_run = parts != ModelParts::text;
  const std::string file = choice.ends_with(".gguf") ? choice : choose_gguf(repository, choice);
  std::vector<std::string> names = gguf_part_names(file);
  if (!must_run) names.resize(1);
  if (must_run && !std::ranges::includes(repository.cached_files(), names)) {
    check_gguf_headers(repository, names, check);
  }
  for (const std::string& name : names) require_file(repository, name);
  if (parts == ModelParts::everything) {
    fetch_projector(repository, names[0], check);
    fetch_mtp_file(repository, names[0], check);
  }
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
  if (repository.fetch("tokenizer.json") || repository.fetch("tiktoken.model")) return;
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

std::filesystem::path fetch_adapter(Repository& repository, const SupportCheck& check) {
  if (!repository.fetch("adapter_config.json")) {
    if (gguf_models(repository.list().files).empty()) {
      fail("{} is no adapter: it has neither adapter_config.json nor a GGUF file", repository.id());
    }
    return fetch_gguf(repository, "", ModelParts::adapter, check);
  }
  check.folder(repository.snapshot());
  require_file(repository, "adapter_model.safetensors");
  return repository.snapshot();
}

std::filesystem::path fetch_model(Repository& repository, const std::string& choice,
                                  ModelParts parts, const SupportCheck& check) {
  if (!choice.empty()) return fetch_gguf(repository, choice, parts, check);
  if (parts == ModelParts::adapter) return fetch_adapter(repository, check);
  FileNames files = repository.cached_files();
  const bool needs_text = parts == ModelParts::text || parts == ModelParts::everything;
  const bool needs_weights = parts >= ModelParts::weights;
  const bool seen_before =
      files.contains("config.json") &&
      (!needs_text || files.contains("tokenizer.json") || files.contains("tiktoken.model")) &&
      (!needs_weights || has_safetensors(files));
  const Repository::Listing listing =
      seen_before ? Repository::Listing{.files = files} : repository.list();
  files = listing.files;
  if (!has_safetensors(files) && !gguf_models(files).empty()) {
    return fetch_gguf(repository, choice, parts, check);
  }
  if (!listing.failure.empty()) {
    if (!repository.fetch("config.json")) fail_without_listing(repository, listing.failure);
    // These change the answers, so they are asked for by name.
    files.insert(
        {"additional_chat_templates/default.jinja", "additional_chat_templates/tool_use.jinja"});
    for (const auto& [name, method] : kQuantizationFiles) files.emplace(name);
  }

  require_file(repository, "config.json");
  for (const auto& [name, method] : kQuantizationFiles) {
    if (files.contains(std::string(name))) repository.fetch(std::string(name));
  }
  fetch_sentence_modules(repository, false);
  if (parts == ModelParts::everything) {
    // Refuses a model that cannot run before its gigabytes are fetched.
    check.folder(repository.snapshot());
    fetch_sentence_modules(repository, true);
    fetch_processor_settings(repository);
  }
  if (needs_text) fetch_text_files(repository, files);
  if (needs_weights) fetch_weights(repository);
  return repository.snapshot();
}

std::filesystem::path resolve_hub_name(const HubName& name, const std::string& revision,
                                       ModelParts parts, const SupportCheck& check,
                                       const DownloadWatcher& watcher) {
  HubSettings settings = HubSettings::from_environment();
  settings.watcher = watcher;
  std::optional<std::filesystem::path> cached;
  try {
    Repository repository(settings, name.id, revision);
    cached = fetch_model(repository, name.choice, parts, check);
  } catch (const Error& error) {
    if (settings.offline) {
      fail("HF_HUB_OFFLINE is set, and in the cache {}: {}", settings.cache.string(), error.what());
    }
  }
  if (cached && settings.offline) return *cached;

  if (cached) settings.metadata_timeout = std::min(settings.metadata_timeout, kUpdateTimeout);
  try {
    Repository repository(settings, name.id, revision);
    const char* config = parts == ModelParts::adapter ? "adapter_config.json" : "config.json";
    repository.connect(name.choice.ends_with(".gguf") ? name.choice : config, cached ? 1 : 3);
    std::filesystem::path path = fetch_model(repository, name.choice, parts, check);
    // A newer commit fetched without its weights must not hide a whole one from offline starts.
    repository.save_revision(parts >= ModelParts::weights);
    return path;
  } catch (const UsageError&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (!cached) throw;
    log_warning("using the cached copy of {}: {}", name.id, error.what());
    return *cached;
  }
}

/// A path or one of Ollama's models; otherwise empty.
std::optional<std::filesystem::path> find_outside_hub(const std::string& model) {
  std::error_code error;
  if (std::filesystem::exists(model, error)) return model;
  if (error && !parse_hub_name(model)) fail("cannot open {}: {}", model, error.message());
  return find_ollama_model(model);
}

/// With its revision, where `--revision` outweighs an address.
HubName require_hub_name(const std::string& model, const std::string& revision) {
  std::optional<HubName> name = parse_hub_name(model);
  if (!name) {
    std::vector<std::string> known = short_model_names();
    for (const OllamaModel& each : ollama_models()) known.push_back(each.name);
    fail(
        "{} does not exist, and is not a Hugging Face id such as owner/name or a known short "
        "name{}",
        model, model.size() > kLongestShortName ? "" : suggestion(model, known));
  }
  if (!revision.empty() && revision != "main") name->revision = revision;
  if (name->revision.empty()) name->revision = "main";
  if (!is_safe_name(name->revision)) {
    fail<UsageError>("'{}' is not a branch, a tag or a commit", name->revision);
  }
  return *name;
}

void fetch_drafter(const std::string& drafter, const SupportCheck& check,
                   const DownloadWatcher& watcher) {
  try {
    resolve_hub_name(*parse_hub_name(drafter), "main", ModelParts::everything, check, watcher);
  } catch (const std::runtime_error& error) {
    log_warning("going on without the drafter {}: {}", drafter, error.what());
  }
}

}  // namespace

std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts, const SupportCheck& check,
                                    const DownloadWatcher& watcher) {
  if (const auto path = find_outside_hub(model)) return *path;
  const HubName name = require_hub_name(model, revision);
  try {
    std::filesystem::path path = resolve_hub_name(name, name.revision, parts, check, watcher);
    if (parts == ModelParts::everything && check.mtp && !name.drafter.empty()) {
      fetch_drafter(name.drafter, check, watcher);
    }
    return path;
  } catch (const std::filesystem::filesystem_error& failure) {
    fail("cannot use {}: {}; HF_HOME moves the cache", failure.path1().string(),
         failure.code().message());
  }
}

std::filesystem::path find_local_model(const std::string& model, const std::string& revision) {
  if (const auto path = find_outside_hub(model)) return *path;
  const HubName name = require_hub_name(model, revision);
  Repository repository(HubSettings::from_environment(), name.id, name.revision);
  const FileNames files = repository.cached_files();
  if (name.choice.empty() && has_safetensors(files)) return repository.snapshot();
  if (!gguf_models(files).empty()) return repository.snapshot() / choose_cached_gguf(name, files);
  fail("{0} is not on this machine; 'tokenmill pull {0}' downloads it", model);
}

std::vector<std::string> cached_model_ids() {
  constexpr std::string_view kPrefix = "models--";
  std::vector<std::string> ids;
  std::error_code error;
  for (const auto& entry :
       std::filesystem::directory_iterator(HubSettings::from_environment().cache, error)) {
    std::string name = entry.path().filename();
    const size_t divide = name.find("--", kPrefix.size());
    if (!name.starts_with(kPrefix) || divide == std::string::npos) continue;
    ids.push_back(name.replace(divide, 2, "/").substr(kPrefix.size()));
  }
  return ids;
}

std::vector<std::filesystem::path> cached_model_paths(const std::string& id) {
  const HubSettings settings = HubSettings::from_environment();
  const Repository repository(settings, id, "main");
  const FileNames files = repository.cached_files();
  if (has_safetensors(files)) return {repository.snapshot()};
  std::vector<std::filesystem::path> paths;
  for (const std::string& name : gguf_models(files)) paths.push_back(repository.snapshot() / name);
  return paths;
}

}  // namespace tokenmill
