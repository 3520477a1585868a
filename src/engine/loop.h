#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/device_sampler.h"
#include "engine/disk/disk_cache.h"
#include "engine/engine.h"
#include "engine/images/image_scheduler.h"
#include "engine/job.h"
#include "engine/mask_scheduler.h"
#include "engine/memory_governor.h"
#include "engine/pacer.h"
#include "engine/sampler.h"
#include "engine/speculation/speculator.h"
#include "engine/time_share.h"
#include "scheduler/scheduler.h"

namespace tokenmill {

uint64_t fresh_seed();

/// The engine's thread. It alone touches the scheduler and the model, and it sleeps without jobs.
///
/// A device's step may overlap the planning of the next. It is then committed as soon as it starts,
/// and a placeholder stands for each token that it will draw. The next step's layers are queued at
/// once, and take those tokens on the device. Its draws are queued when the tokens have reached the
/// host, so penalties see the real ones. A job that has ended by then has one row too many, and
/// leaves when that step is committed.
class Engine::Loop {
 public:
  using Jobs = std::vector<std::unique_ptr<Job>>;

  Loop(Model& model, Model* draft_model, VisionEncoder* vision, ImageCache& images,
       ThreadPool& pool, const ModelLimits& limits, const EngineOptions& options);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  void enqueue(Jobs jobs);
  EngineStats stats() const;

 private:
  void run();
  bool wait_for_work();
  void wait_for_disk();
  void drop_cancelled();
  std::unique_ptr<DiskCache> open_disk_cache(const EngineOptions& options, int blocks);
  const Step& plan(bool with_drafts);

  // These return the next step, if it has been planned.
  const Step* step(const Step* planned);
  const Step* run_step(const Step& step, bool overlaps);
  const Step* plan_ahead(bool wanted);
  const Step* fail_step(const Step& step, const char* error);
  const Step* lose_device(const Step* next, const char* error);

  bool may_overlap(const Step& step) const;
  bool is_unwanted(const Step& step) const;
  const Batch& copy_batch(const Step& step, uint64_t number);
  void begin_ahead(const Step& next);
  void begin(const Batch& batch);
  void sample_all(const Step& step, const Batch& batch, bool overlaps);
  void sample(const Step& step, int first, int count);
  /// `seconds` is empty while the step still runs.
  void commit(const Step& step, std::optional<double> seconds);
  void remove_finished(const Step* spared);
  void publish_stats();
  void deliver();

  Model& model_;
  ThreadPool& pool_;
  std::unique_ptr<DiskCache> disk_;  ///< Null without a prefix cache on disk.
  Scheduler scheduler_;
  Pacer pacer_;
  TimeShare time_share_;
  ImageScheduler images_;
  MaskScheduler masks_;
  std::unique_ptr<Speculator> speculator_;  ///< Null without speculation.
  MemoryGovernor governor_;
  std::vector<Sampler> samplers_;  ///< One for each worker.
  std::optional<DeviceSampler> device_sampler_;
  Jobs jobs_;
  uint64_t steps_ = 0;
  DraftCounts drafts_;

  std::array<Batch, 2> device_batches_;  ///< Of the running step and the next, in turn.
  const Batch* begun_ = nullptr;         ///< The planned step's, if its layers are queued already.
  std::exception_ptr begin_error_;       ///< Why they could not be.
  std::vector<Job*> awaited_;            ///< The jobs that the running step's results advance.
  std::string device_error_;  ///< Once set, the cache cannot be trusted and every step fails.

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Jobs arrivals_;
  EngineStats stats_;
  bool disk_has_news_ = false;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace tokenmill
