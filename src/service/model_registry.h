#pragma once

#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/runtime.h"
#include "service/metrics.h"
#include "service/model_card.h"
#include "service/options.h"
#include "service/reply_format.h"
#include "service/task_queue.h"

namespace tokenmill {

/// One loaded and warmed model. Requests share it, so it lives until the last of them ends.
class ModelVersion {
 public:
  /// `path` is from resolve_for().
  ModelVersion(ServedModel served_as, std::filesystem::path path, int version_number,
               const GenerationOptions& generation, ModelMetrics& series);
  ModelVersion(const ModelVersion&) = delete;
  ModelVersion& operator=(const ModelVersion&) = delete;
  ~ModelVersion();

  const std::string& name() const { return served.names.front(); }

  Task task() const { return loaded_->task(); }
  /// What models of every task have.
  const ModelRuntime& any() const { return *loaded_; }

  /// The runtime of the model's task. Throws a 400 that names its route, unless that is `wanted`.
  template <typename TaskRuntime>
  TaskRuntime& as(Task wanted) {
    require(wanted);
    return static_cast<TaskRuntime&>(*loaded_);
  }

  Runtime& runtime() { return as<Runtime>(Task::generate); }
  bool takes_images() { return task() == Task::generate && runtime().vision().encoder; }
  ReplyFormats& formats() {
    require(Task::generate);
    return *formats_;
  }

  /// Reads the engine's statistics, and brings the counters in `metrics` up to date.
  EngineStats report();
  /// Makes `metrics` describe this version's KV cache.
  void report_cache_config();

  /// The first call reads the model's files. Of files that are gone it knows little.
  const ModelCard& card();

  const ServedModel served;
  const int number;
  const std::time_t created = std::time(nullptr);
  ModelMetrics& metrics;
  SamplingParams defaults;

 private:
  void require(Task wanted) const;

  const std::filesystem::path path_;
  std::unique_ptr<ModelRuntime> loaded_;
  std::optional<ReplyFormats> formats_;
  std::mutex mutex_;
  EngineStats reported_;
  std::once_flag card_read_;
  ModelCard card_;
};

/// The models that are served, by name. Thread-safe, but one thread at a time changes versions.
class ModelRegistry {
 public:
  struct Versions {
    std::shared_ptr<ModelVersion> current;
    std::shared_ptr<ModelVersion> previous;  ///< May be null.
  };

  struct Cascade {
    const CascadeOptions& options;
    std::shared_ptr<ModelVersion> small;
    std::shared_ptr<ModelVersion> large;
  };

  /// Loads nothing yet. Both must outlive the registry.
  ModelRegistry(const ServiceOptions& options, Metrics& metrics);
  ModelRegistry(const ModelRegistry&) = delete;
  ModelRegistry& operator=(const ModelRegistry&) = delete;
  ~ModelRegistry();

  /// Loads each name's first version. Until it returns, call only report().
  void load_all();

  // Without a name these take the first model. An unknown name throws a 404. For a cascade,
  // find() gives the large model and the others throw a 400.
  using Name = std::optional<std::string>;
  std::shared_ptr<ModelVersion> find(const Name& name);
  Versions load(const Name& name, const std::string& model, const Name& revision);
  Versions roll_back(const Name& name);
  Versions commit(const Name& name);

  /// Empty unless the name is a cascade's.
  std::optional<Cascade> find_cascade(const Name& name);

  std::vector<Versions> all();

  /// Brings every model's metrics up to date.
  void report();

 private:
  struct Slot {
    ServedModel served;
    std::unique_ptr<ModelMetrics> metrics;
    int versions_loaded = 0;
    Versions versions;
    std::vector<std::weak_ptr<ModelVersion>> alive;  ///< With those that only requests still hold.
  };

  const CascadeOptions* cascade(const Name& name) const;
  Slot& slot(const Name& name);
  Versions install(Slot& slot, const ServedModel& served);
  void announce(ModelVersion& version) const;

  const GenerationOptions& generation_;
  const std::vector<CascadeOptions>& cascades_;
  const bool log_versions_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
  TaskQueue unloader_;  ///< Last, as what it frees still reports to the slots.
};

}  // namespace tokenmill
