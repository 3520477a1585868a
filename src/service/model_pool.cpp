#include "service/model_pool.h"

#include <malloc.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/log.h"
#include "base/machine.h"
#include "engine/memory_governor.h"
#include "hub/listed_name.h"

namespace tokenmill {
namespace {

/// Without the memory below which an engine would give its requests no more KV blocks.
size_t memory_for_models() {
  const size_t available = available_memory_bytes();
  const std::optional<MemoryLevel> level = memory_level();
  if (!level) return available;
  const size_t reserve = MemoryGovernor::margin(level->total) / 2;
  return std::min(available, level->left - std::min(level->left, reserve));
}

ApiError load_failure(const std::string& name, std::string_view reason) {
  return {500,
          fmt::format("The model `{}` cannot be loaded: {}", name, reason),
          {.param = "model", .code = "load_failed"}};
}

}  // namespace

ModelLease::~ModelLease() {
  const std::lock_guard lock(pool_.mutex_);
  if (!is_settled_) std::erase(pool_.waiting_, this);
  if (model_) {
    slot_.last_used = steady_now();
    if (--slot_.users > 0) return;
  }
  pool_.note_change();
}

const std::shared_ptr<ModelVersion>& ModelLease::model() const {
  if (error_) throw ApiError(*error_);
  return model_;
}

void ModelLease::keep_alive(double seconds) {
  const std::lock_guard lock(pool_.mutex_);
  slot_.keep_alive = seconds;
}

std::optional<Instant> ModelPool::Slot::expiry(Instant now) const {
  constexpr double kForGood = 1e9;  // Much more would overflow the clock.
  if (keep_alive < 0 || keep_alive > kForGood) return std::nullopt;
  return seconds_after(users > 0 ? now : last_used, keep_alive);
}

ModelPool::ModelPool(const PoolOptions& options, const GenerationOptions& generation,
                     Metrics& metrics)
    : options_(options),
      generation_(generation),
      metrics_(metrics),
      catalog_(options.runtime),
      scheduler_([this](const std::stop_token& stop) { run(stop); }) {
  ThreadPool::share_cores();
}

ModelPool::~ModelPool() {
  scheduler_ = {};
  for (auto& [name, slot] : slots_) slot.loader = {};
  const std::lock_guard lock(mutex_);
  for (auto& [name, slot] : slots_) slot.version.reset();
}

std::vector<ListedModel> ModelPool::list() {
  const auto listing = catalog_.scan();
  std::vector<ListedModel> models;
  for (const ModelCatalog::Entry& entry : *listing) {
    if (entry.card) models.push_back(describe(entry));
  }
  return models;
}

ListedModel ModelPool::find(const std::string& name) {
  return describe(find_entry(name));
}

ModelCatalog::Entry ModelPool::find_entry(const std::string& name) {
  auto listing = catalog_.last();
  const ModelCatalog::Entry* entry = find_listed(name, *listing);
  if (entry != nullptr && entry->card && describe(*entry).version) return *entry;
  listing = catalog_.scan();
  entry = find_listed(name, *listing);
  if (entry == nullptr) {
    throw ApiError(404,
                   fmt::format("The model `{}` does not exist on this machine. /v1/models lists "
                               "those that do, and 'tokenmill pull' downloads others.",
                               name.substr(0, 256)),
                   {.param = "model", .code = "model_not_found"});
  }
  if (!entry->card) throw load_failure(entry->name, entry->refusal);
  return *entry;
}

ListedModel ModelPool::describe(const ModelCatalog::Entry& entry) {
  const std::lock_guard lock(mutex_);
  const auto found = slots_.find(entry.first_name);
  ListedModel model = found != slots_.end() ? describe(found->second) : ListedModel();
  model.name = entry.name;
  model.stored = entry.card;
  return model;
}

ListedModel ModelPool::describe(const Slot& slot) const {
  const Instant now = steady_now();
  const std::optional<Instant> expiry = slot.expiry(now);
  const bool is_over = slot.users == 0 && expiry && *expiry <= now;
  if (!slot.version || is_over) return {.name = slot.name, .stored = slot.card};
  return {slot.name, slot.version, slot.card, slot.bytes,
          expiry ? std::optional(seconds_between(now, *expiry)) : std::nullopt};
}

std::shared_ptr<ModelLease> ModelPool::lease(const std::string& name, Wake wake) {
  const ModelCatalog::Entry entry = find_entry(name);
  const std::lock_guard lock(mutex_);
  Slot& slot = slots_[entry.first_name];
  if (!slot.metrics) {
    slot.name = entry.first_name;
    slot.metrics = metrics_.add_model(slot.name);
  }
  slot.card = entry.card;
  auto lease = std::make_shared<ModelLease>(*this, slot, std::move(wake));
  if (slot.version && !slot.is_draining) {
    grant(*lease);
  } else {
    waiting_.push_back(lease.get());
    note_change();
  }
  return lease;
}

std::vector<ListedModel> ModelPool::loaded() {
  const std::lock_guard lock(mutex_);
  std::vector<const Slot*> slots;
  slots.reserve(slots_.size());
  for (const auto& [name, slot] : slots_) slots.push_back(&slot);
  std::ranges::sort(slots, std::greater(), &Slot::last_used);
  std::vector<ListedModel> models;
  for (const Slot* slot : slots) {
    if (ListedModel model = describe(*slot); model.version) models.push_back(std::move(model));
  }
  return models;
}

void ModelPool::expire(const std::string& name) {
  const auto listing = catalog_.last();
  const ModelCatalog::Entry* entry = find_listed(name, *listing);
  const std::lock_guard lock(mutex_);
  const auto found = entry != nullptr ? slots_.find(entry->first_name) : slots_.end();
  if (found == slots_.end()) return;
  Slot& slot = found->second;
  slot.keep_alive = 0;
  if (slot.version && slot.users == 0) unload(slot, "as a request asked");
}

bool ModelPool::is_loading() {
  const std::lock_guard lock(mutex_);
  return loading_ > 0;
}

void ModelPool::report() {
  const std::lock_guard lock(mutex_);
  std::map<const Slot*, int> waiting;
  for (const ModelLease* lease : waiting_) ++waiting[&lease->slot_];
  for (auto& [name, slot] : slots_) {
    const EngineStats stats = slot.version ? slot.version->report() : EngineStats();
    slot.metrics->set_load(
        stats.running, stats.waiting + waiting[&slot],
        static_cast<double>(stats.kv_blocks_in_use) / std::max(stats.kv_blocks, 1));
    slot.metrics->set_residence(slot.bytes, slot.loads);
  }
}

void ModelPool::note_change() {
  has_changed_ = true;
  changed_.notify_one();
}

void ModelPool::run(const std::stop_token& stop) {
  const auto has_changed = [this] { return std::exchange(has_changed_, false); };
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    serve_waiting();
    if (const std::optional<Instant> next = unload_expired()) {
      changed_.wait_until(lock, stop, *next, has_changed);
    } else {
      changed_.wait(lock, stop, has_changed);
    }
  }
}

void ModelPool::serve_waiting() {
  for (auto& [name, slot] : slots_) slot.is_draining = false;
  bool has_room = true;  // Else later requests would take what is being freed for an earlier one.
  for (ModelLease* lease : std::vector(waiting_)) {
    Slot& slot = lease->slot_;
    if (lease->is_settled_ || slot.is_loading || slot.is_draining) continue;
    if (slot.version) {
      settle(slot, std::nullopt);
    } else if (has_room) {
      try {
        has_room = try_to_load(slot);
      } catch (const std::exception&) {
        settle(slot, current_api_error());
      }
    }
  }
}

std::optional<Instant> ModelPool::unload_expired() {
  const Instant now = steady_now();
  std::optional<Instant> next;
  for (auto& [name, slot] : slots_) {
    const std::optional<Instant> expiry = slot.expiry(now);
    if (!slot.version || slot.users > 0 || !expiry) continue;
    if (*expiry <= now) {
      unload(slot, "which was idle");
    } else {
      next = std::min(*expiry, next.value_or(*expiry));
    }
  }
  return next;
}

bool ModelPool::try_to_load(Slot& slot) {
  // Only with no model loaded is it known what the models have between them.
  if (used_ == 0) limit_ = std::min(memory_for_models(), options_.memory_bytes.value_or(SIZE_MAX));
  MemoryGrant grant = grant_memory(slot.name, *slot.card, options_.runtime, limit_,
                                   limit_ != options_.memory_bytes);
  // Other programs may have taken memory since.
  const size_t room = std::min(limit_ - used_, memory_for_models());
  if (used_ > 0 && (grant.is_sole || grant.bytes > room)) {
    make_room(grant.is_sole ? used_ : grant.bytes - room);
    return false;
  }
  grant.options.model = slot.name;
  slot.loader = std::jthread([this, &slot, grant] { load(slot, grant); });
  slot.is_loading = true;
  slot.keep_alive = options_.keep_alive;
  slot.bytes = grant.bytes;
  used_ += grant.bytes;
  ++loading_;
  return true;
}

void ModelPool::make_room(size_t bytes) {
  std::vector<Slot*> victims;
  for (auto& [name, slot] : slots_) {
    if (slot.version) victims.push_back(&slot);
  }
  std::ranges::sort(victims, {},
                    [](const Slot* slot) { return std::pair(slot->users > 0, slot->last_used); });
  size_t freed = leaving_;
  size_t count = 0;
  while (freed < bytes && count < victims.size()) freed += victims[count++]->bytes;
  if (freed < bytes && loading_ > 0) return;
  victims.resize(count);
  for (Slot* slot : victims) {
    slot->is_draining = slot->users > 0;
    if (!slot->is_draining) unload(*slot, "to make room");
  }
}

void ModelPool::load(Slot& slot, const MemoryGrant& grant) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const ModelCard> card = slot.card;
  const int number = slot.loads + 1;
  lock.unlock();

  // The last holder may be the connections' thread, which must not wait for an unload.
  const auto free_later = [this, bytes = grant.bytes](ModelVersion* unused) {
    unloader_.post([this, bytes, unused] {
      delete unused;
      malloc_trim(0);
      const std::lock_guard held(mutex_);
      used_ -= bytes;
      leaving_ -= bytes;
      note_change();
    });
  };
  std::shared_ptr<ModelVersion> version;
  std::optional<ApiError> error;
  try {
    // By its path, since a name could start a download.
    RuntimeOptions by_path = grant.options;
    by_path.model = card->path;
    version = std::shared_ptr<ModelVersion>(
        new ModelVersion({{slot.name}, grant.options}, resolve_for(by_path), number, generation_,
                         *slot.metrics),
        free_later);
  } catch (const std::exception& failure) {
    log_warning("cannot load '{}': {}", slot.name, failure.what());
    error = load_failure(slot.name, failure.what());
  }
  if (version) version->report_cache_config();

  lock.lock();
  --loading_;
  slot.is_loading = false;
  slot.version = std::move(version);
  slot.last_used = steady_now();
  if (error) {
    used_ -= std::exchange(slot.bytes, 0);
  } else {
    slot.loads = number;
  }
  // Also for those who came later, so that each load serves all that it can.
  settle(slot, error);
  note_change();
}

void ModelPool::unload(Slot& slot, std::string_view reason) {
  log_info("unloading '{}', {}", slot.name, reason);
  leaving_ += std::exchange(slot.bytes, 0);
  slot.version.reset();
}

void ModelPool::grant(ModelLease& lease) {
  ++lease.slot_.users;
  lease.slot_.last_used = steady_now();
  lease.model_ = lease.slot_.version;
  lease.seconds_waited_ = seconds_between(lease.start_, lease.slot_.last_used);
  lease.is_settled_ = true;
}

void ModelPool::settle(const Slot& slot, const std::optional<ApiError>& error) {
  std::erase_if(waiting_, [&](ModelLease* lease) {
    if (&lease->slot_ != &slot) return false;
    lease->error_ = error;
    if (!error) grant(*lease);
    lease->is_settled_ = true;
    lease->wake_();
    return true;
  });
}

}  // namespace tokenmill
