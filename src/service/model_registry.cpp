#include "service/model_registry.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/log.h"
#include "service/api_error.h"

namespace tokenmill {

ModelVersion::ModelVersion(ServedModel served_as, std::filesystem::path path, int version_number,
                           const GenerationOptions& generation, ModelMetrics& series)
    : served(std::move(served_as)),
      number(version_number),
      metrics(series),
      path_(std::move(path)),
      loaded_(load_runtime(served.runtime, path_)) {
  if (task() != Task::generate) return;
  defaults = generation.defaults(runtime().sampling_defaults());
  formats_.emplace(runtime());
}

void ModelVersion::require(Task wanted) const {
  if (task() == wanted) return;
  constexpr std::array kRoutes = {"/v1/chat/completions", "/v1/embeddings", "/v1/rerank",
                                  "/v1/audio/transcriptions"};
  throw ApiError(400,
                 fmt::format("The model `{}` {}, through {}. This needs one that {}.", name(),
                             describe(task()), kRoutes[static_cast<int>(task())], describe(wanted)),
                 {.param = "model", .code = "model_not_supported"});
}

ModelVersion::~ModelVersion() {
  report();
}

EngineStats ModelVersion::report() {
  const std::lock_guard lock(mutex_);
  const EngineStats stats = loaded_->stats();
  metrics.count_engine_work(std::exchange(reported_, stats), stats);
  return stats;
}

void ModelVersion::report_cache_config() {
  metrics.set_cache_config(report().kv_tokens / kBlockTokens, served.runtime.engine.prefix_caching);
}

const ModelCard& ModelVersion::card() {
  std::call_once(card_read_, [this] {
    try {
      card_ = read_model_card(path_, served.runtime);
    } catch (const std::runtime_error& error) {
      log_warning("cannot describe '{}': {}", name(), error.what());
      card_ = {.path = path_, .task = task(), .modified = created};
    }
  });
  return card_;
}

ModelRegistry::ModelRegistry(const ServiceOptions& options, Metrics& metrics)
    : generation_(options.generation),
      cascades_(options.cascades),
      log_versions_(options.log_versions) {
  std::set<std::string> names;
  for (ServedModel served : options.models) {
    for (const std::string& name : served.names) {
      if (name.empty()) fail<UsageError>("a model's name may not be empty");
      if (!names.insert(name).second) fail<UsageError>("two models are named '{}'", name);
    }
    served.runtime.engine.memory_share /= static_cast<double>(options.models.size());
    slots_.push_back({served, metrics.add_model(served.names.front())});
  }
  for (const CascadeOptions& each : cascades_) {
    if (each.name.empty() || names.contains(each.name)) {
      fail<UsageError>("the cascade '{}' needs a name that no model has", each.name);
    }
    for (const std::string& member : {each.small, each.large}) {
      if (names.contains(member)) continue;
      fail<UsageError>("the cascade '{}' needs a model named '{}', but the served names are '{}'",
                       each.name, member, fmt::join(names, "', '"));
    }
    if (&slot(each.small) == &slot(each.large)) {
      fail<UsageError>("the cascade '{}' needs two different models", each.name);
    }
  }
}

ModelRegistry::~ModelRegistry() {
  for (Slot& each : slots_) each.versions = {};
}

void ModelRegistry::load_all() {
  for (Slot& each : slots_) install(each, each.served);
}

const CascadeOptions* ModelRegistry::cascade(const Name& name) const {
  for (const CascadeOptions& each : cascades_) {
    if (each.name == name) return &each;
  }
  return nullptr;
}

ModelRegistry::Slot& ModelRegistry::slot(const Name& name) {
  if (slots_.empty()) {
    throw ApiError(400, "This needs a server that was started with a MODEL.");
  }
  if (!name || name->empty()) return slots_.front();
  for (Slot& each : slots_) {
    const std::vector<std::string>& names = each.served.names;
    if (std::find(names.begin(), names.end(), *name) != names.end()) return each;
  }
  if (const CascadeOptions* found = cascade(name)) {
    refuse_field("name", fmt::format("is a cascade, which has no versions; change `{}` or `{}`",
                                     found->small, found->large));
  }
  throw ApiError(404,
                 fmt::format("The model `{}` does not exist. /v1/models lists those that do.",
                             name->substr(0, 256)),
                 {.param = "model", .code = "model_not_found"});
}

std::shared_ptr<ModelVersion> ModelRegistry::find(const Name& name) {
  const std::lock_guard lock(mutex_);
  const CascadeOptions* found = cascade(name);
  return slot(found != nullptr ? found->large : name).versions.current;
}

std::optional<ModelRegistry::Cascade> ModelRegistry::find_cascade(const Name& name) {
  const CascadeOptions* found = cascade(name);
  if (found == nullptr) return std::nullopt;
  const std::lock_guard lock(mutex_);
  return Cascade{*found, slot(found->small).versions.current, slot(found->large).versions.current};
}

ModelRegistry::Versions ModelRegistry::install(Slot& slot, const ServedModel& served) {
  // The last holder may be the connections' thread, which must not wait for an unload.
  const std::shared_ptr<ModelVersion> version(
      new ModelVersion(served, resolve_for(served.runtime), slot.versions_loaded + 1, generation_,
                       *slot.metrics),
      [this](ModelVersion* unused) { unloader_.post([unused] { delete unused; }); });
  ++slot.versions_loaded;
  announce(*version);

  const std::lock_guard lock(mutex_);
  std::erase_if(slot.alive, [](const auto& weak) { return weak.expired(); });
  slot.alive.push_back(version);
  slot.versions.previous = std::exchange(slot.versions.current, version);
  return slot.versions;
}

void ModelRegistry::announce(ModelVersion& version) const {
  version.report_cache_config();
  if (!log_versions_) return;
  log_info("serving '{}' version {} from {}", version.name(), version.number,
           version.served.runtime.model);
}

ModelRegistry::Versions ModelRegistry::load(const Name& name, const std::string& model,
                                            const Name& revision) {
  Slot& target = slot(name);
  ServedModel served = target.served;
  served.runtime.model = model;
  served.runtime.revision = revision.value_or(RuntimeOptions().revision);
  try {
    return install(target, served);
  } catch (const std::exception& error) {
    log_warning("cannot load a new version of '{}': {}", served.names.front(), error.what());
    throw ApiError(400, fmt::format("The load failed, and nothing changed: {}", error.what()),
                   {.param = "model", .code = "load_failed"});
  }
}

ModelRegistry::Versions ModelRegistry::roll_back(const Name& name) {
  std::unique_lock lock(mutex_);
  Versions& versions = slot(name).versions;
  if (!versions.previous) throw ApiError(400, "There is no previous version to roll back to.");
  std::swap(versions.current, versions.previous);
  Versions result = versions;
  lock.unlock();
  announce(*result.current);
  return result;
}

ModelRegistry::Versions ModelRegistry::commit(const Name& name) {
  const std::lock_guard lock(mutex_);
  Versions& versions = slot(name).versions;
  versions.previous.reset();
  return versions;
}

std::vector<ModelRegistry::Versions> ModelRegistry::all() {
  const std::lock_guard lock(mutex_);
  std::vector<Versions> result;
  result.reserve(slots_.size());
  for (const Slot& each : slots_) result.push_back(each.versions);
  return result;
}

void ModelRegistry::report() {
  const std::lock_guard lock(mutex_);
  for (const Slot& each : slots_) {
    int running = 0;
    int waiting = 0;
    double kv_usage = 0;
    for (const std::weak_ptr<ModelVersion>& weak : each.alive) {
      const std::shared_ptr<ModelVersion> version = weak.lock();
      if (!version) continue;
      const EngineStats stats = version->report();
      running += stats.running;
      waiting += stats.waiting;
      if (stats.kv_blocks == 0) continue;
      kv_usage = std::max(kv_usage, static_cast<double>(stats.kv_blocks_in_use) / stats.kv_blocks);
    }
    each.metrics->set_load(running, waiting, kv_usage);
  }
}

}  // namespace tokenmill
