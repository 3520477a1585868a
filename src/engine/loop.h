#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/device_sampler.h"
#include "engine/engine.h"
#include "engine/job.h"
#include "engine/mask_scheduler.h"
#include "engine/memory_governor.h"
#include "engine/pacer.h"
#include "engine/sampler.h"
#include "engine/speculation/speculator.h"
#include "engine/time_share.h"
#include "scheduler/scheduler.h"

namespace tokenmill {

/// The engine's thread. It alone touches the scheduler and the model, and it sleeps without jobs.
class Engine::Loop {
 public:
  using Jobs = std::vector<std::unique_ptr<Job>>;

  Loop(Model& model, Model* draft_model, ThreadPool& pool, const ModelLimits& limits,
       const EngineOptions& options);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  void enqueue(Jobs jobs);
  EngineStats stats() const;

 private:
  void run();
  bool wait_for_work();
  void drop_cancelled();
  void step();
  void start_admitted();
  const Step& plan(bool with_drafts);
  void run_step(const Step& step);
  bool is_unwanted(const Step& step) const;
  void compute(const Step& step);
  void sample(const Step& step, int first, int count);
  void fail_step(const Step& step, const char* error);
  void conclude(const Step& step, double seconds, Job::Time end);
  void publish_stats();
  void deliver();

  // In loop_ahead.cpp.
  bool may_run_ahead(const Step& step) const;
  void run_ahead(const Step* step, Job::Time since);
  bool start_ahead(const Step& step);
  void commit_early(const Step& step);
  bool may_plan_ahead();
  void collect(const Step* next);
  void remove_finished(const Step* spared);
  void lose_device(const Step* next, const char* error);

  Model& model_;
  ThreadPool& pool_;
  Scheduler scheduler_;
  Pacer pacer_;
  TimeShare time_share_;
  MaskScheduler masks_;
  std::unique_ptr<Speculator> speculator_;  ///< Null without speculation.
  MemoryGovernor governor_;
  std::vector<Sampler> samplers_;  ///< One for each worker.
  std::optional<DeviceSampler> device_sampler_;
  Jobs jobs_;
  uint64_t steps_ = 0;
  DraftCounts drafts_;

  Batch running_batch_;  ///< The device's, while the scheduler plans the next.
  Job::Time started_;
  std::vector<Job*> awaited_;  ///< The jobs that its results advance.
  std::string device_error_;   ///< Once set, the cache cannot be trusted and every step fails.

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  Jobs arrivals_;
  EngineStats stats_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace tokenmill
