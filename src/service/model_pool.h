#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "service/listed_model.h"
#include "service/memory_grant.h"
#include "service/model_catalog.h"
#include "service/stream.h"

namespace tokenmill {

class ModelLease;

/// Loads the machine's models as requests ask for them, and unloads the idle and the least recently
/// used to stay within the memory. Room is given in order of arrival: a busy model that must go
/// takes no more requests, and those wait their turn in the same queue. Thread-safe.
class ModelPool {
 public:
  /// All three must outlive the pool.
  ModelPool(const PoolOptions& options, const GenerationOptions& generation, Metrics& metrics);
  ModelPool(const ModelPool&) = delete;
  ModelPool& operator=(const ModelPool&) = delete;
  /// Every lease has ended by then. It waits for the loads.
  ~ModelPool();

  // These three may look at the disk. The last two throw a 404 unless the name is listed.
  std::vector<ListedModel> list();
  ListedModel find(const std::string& name);
  /// Never waits. If the lease is not settled at once, `wake` is called when it is.
  std::shared_ptr<ModelLease> lease(const std::string& name, Wake wake);

  /// The most recently used first.
  std::vector<ListedModel> loaded();
  /// Unloads a model, if it is loaded, once its requests have ended.
  void expire(const std::string& name);
  bool is_loading();

  /// Brings every model's metrics up to date.
  void report();

 private:
  friend class ModelLease;

  struct Slot {
    std::string name;
    std::unique_ptr<ModelMetrics> metrics;
    std::shared_ptr<const ModelCard> card;
    std::shared_ptr<ModelVersion> version;
    int loads = 0;
    bool is_loading = false;
    bool is_draining = false;
    size_t bytes = 0;  ///< While it loads or is loaded.
    int users = 0;
    Instant last_used;
    double keep_alive = 0;
    std::jthread loader;

    std::optional<Instant> expiry(Instant now) const;
  };

  ModelCatalog::Entry find_entry(const std::string& name);
  ListedModel describe(const ModelCatalog::Entry& entry);
  void load(Slot& slot, const MemoryGrant& grant);
  void run(const std::stop_token& stop);

  // With the mutex held.
  ListedModel describe(const Slot& slot) const;
  void note_change();
  void serve_waiting();
  std::optional<Instant> unload_expired();
  bool try_to_load(Slot& slot);
  void make_room(size_t bytes);
  void unload(Slot& slot, std::string_view reason);
  void grant(ModelLease& lease);
  void settle(const Slot& slot, const std::optional<ApiError>& error);

  const PoolOptions& options_;
  const GenerationOptions& generation_;
  Metrics& metrics_;
  ModelCatalog catalog_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool has_changed_ = false;
  std::map<std::string, Slot> slots_;  ///< Of each model that was ever asked for.
  std::vector<ModelLease*> waiting_;   ///< In order of arrival.
  size_t limit_ = 0;
  size_t used_ = 0;     ///< By models that load, are loaded or are being freed.
  size_t leaving_ = 0;  ///< By the last of those.
  int loading_ = 0;
  TaskQueue unloader_;
  std::jthread scheduler_;
};

/// A request's place in the queue for a model, and then its hold on it.
class ModelLease {
 public:
  ModelLease(ModelPool& pool, ModelPool::Slot& slot, Wake wake)
      : pool_(pool), slot_(slot), wake_(std::move(wake)) {}
  ModelLease(const ModelLease&) = delete;
  ModelLease& operator=(const ModelLease&) = delete;
  ~ModelLease();

  bool is_settled() const { return is_settled_; }

  // Once it is settled.
  /// Throws why the model did not load.
  const std::shared_ptr<ModelVersion>& model() const;
  double seconds_waited() const { return seconds_waited_; }
  /// How long the model stays after its last request, until it is unloaded. Negative is for good.
  void keep_alive(double seconds);

 private:
  friend class ModelPool;

  ModelPool& pool_;
  ModelPool::Slot& slot_;
  const Wake wake_;
  const Instant start_ = steady_now();
  std::shared_ptr<ModelVersion> model_;
  std::optional<ApiError> error_;
  double seconds_waited_ = 0;
  std::atomic<bool> is_settled_ = false;  ///< Hands the three above to the request.
};

}  // namespace tokenmill
