#include "service/adapters.h"

#include <algorithm>
#include <utility>

#include "backend/adapter.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/sizing.h"
#include "formats/damage.h"
#include "model/resolve.h"
#include "service/model_registry.h"

namespace tokenmill {
namespace {

constexpr size_t kLongestAdapterName = 256;

bool answers_to(const ServedModel& model, const std::string& name) {
  return std::ranges::count(model.names, name) != 0;
}

}  // namespace

void Adapters::load_all() {
  for (const AdapterSource& source : options_.adapters.sources) {
    try {
      load(source, false);
    } catch (const Error& error) {
      fail("cannot load the adapter {}: {}", quoted_name(source.name), error.what());
    }
  }
}

void Adapters::check_name(const std::string& name, bool replaces) const {
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7f; };
  if (name.empty() || name.size() > kLongestAdapterName || std::ranges::any_of(name, is_control)) {
    fail("an adapter's name needs 1 to {} bytes, with no control character", kLongestAdapterName);
  }
  const auto is_named = [&](const ServedModel& model) { return answers_to(model, name); };
  if (std::ranges::any_of(options_.models, is_named) ||
      std::ranges::count(options_.cascades, name, &CascadeOptions::name) != 0) {
    fail("a model is named {} already", quoted_name(name));
  }
  if (!replaces && find(name)) fail("an adapter is named {} already", quoted_name(name));
}

std::string Adapters::base_of(const AdapterSource& source) const {
  const std::vector<ServedModel>& models = options_.models;
  if (models.empty()) fail("adapters need a server that was started with a MODEL");
  // As in vLLM, a lone model is the base whatever it is called.
  if (source.base.empty() || models.size() == 1) return models.front().names.front();
  for (const ServedModel& model : models) {
    if (answers_to(model, source.base) || model.runtime.model == source.base) {
      return model.names.front();
    }
  }
  fail("base_model_name is {}, but no model is served under that name", quoted_name(source.base));
}

size_t Adapters::room() {
  std::erase_if(alive_, [](const auto& weak) { return weak.expired(); });
  size_t left = options_.adapters.memory_bytes;
  for (const std::weak_ptr<const Adapter>& weak : alive_) {
    if (const auto held = weak.lock()) left -= std::min(left, held->bytes());
  }
  return left;
}

void Adapters::load(const AdapterSource& source, bool replaces) {
  const std::string base = base_of(source);
  check_name(source.name, replaces);
  const std::shared_ptr<ModelVersion> model = models_.find(base);
  const Runtime& runtime = model->runtime();
  const std::shared_ptr<const Adapter> weights =
      runtime.load_adapter(resolve_adapter(source.path), room());
  alive_.push_back(weights);
  log_info("serving the adapter {} on '{}': {} of weights", quoted_name(source.name), base,
           describe_bytes(weights->bytes()));
  auto served =
      std::make_shared<const ServedAdapter>(ServedAdapter{source.name, source.path, base, weights});
  const std::lock_guard lock(mutex_);
  // What it replaces is freed after the lock is.
  named_[source.name].swap(served);
}

bool Adapters::unload(const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto removed = named_.extract(name);
  lock.unlock();
  if (removed) log_info("unloaded the adapter {}", quoted_name(name));
  return !removed.empty();
}

std::shared_ptr<const ServedAdapter> Adapters::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = named_.find(name);
  return found != named_.end() ? found->second : nullptr;
}

std::vector<std::shared_ptr<const ServedAdapter>> Adapters::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<const ServedAdapter>> result;
  result.reserve(named_.size());
  for (const auto& [name, adapter] : named_) result.push_back(adapter);
  return result;
}

}  // namespace tokenmill
