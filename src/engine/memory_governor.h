#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "engine/options.h"
#include "model/model.h"
#include "scheduler/cache_manager.h"

namespace tokenmill {

/// Fits a KV pool of the default size to the memory that the machine and the cgroup have left,
/// which other processes take and give back. As that falls
/// - under the margin, cached blocks that no request holds go back to the system;
/// - under half of it, requests get no further blocks, so they queue or are preempted;
/// - under a quarter, even a request that runs alone waits.
/// All cached blocks go back from an engine that has long been idle. It does nothing for a pool
/// whose size was given, or that is on a GPU. Only construction allocates.
class MemoryGovernor {
 public:
  static constexpr const char* kNoMemory =
      "the machine has too little free memory for this request's KV cache; try again later, or "
      "with fewer tokens";

  /// A sixteenth of the machine's or the cgroup's memory, within bounds. Servers that share either
  /// have the same margin, so one's requests displace another's cache.
  static size_t margin(size_t total_bytes);

  /// `draft_model` and `draft_cache` are null, or else are governed too. All must outlive it.
  MemoryGovernor(const EngineOptions& options, Model& model, CacheManager& cache,
                 Model* draft_model, CacheManager* draft_cache);

  /// Call it before a step is planned.
  void before_step();

  /// Waits until there is memory for the blocks that the planned step is first to touch. False if
  /// it does not come in time, or once `give_up()`; the step must then be abandoned.
  bool wait_for_memory(const std::function<bool()>& give_up);

  /// Call it while there are no requests. Returns when to call again, if there is any need.
  std::optional<Instant> while_idle();

 private:
  struct Pool {
    Model* model;
    CacheManager* cache;
  };

  void measure();
  size_t resident_bytes() const;
  /// The size of the pools at which so much memory stays free.
  size_t bytes_leaving(size_t free_bytes) const;
  int blocks_leaving(size_t free_bytes) const;
  void shrink_to(int blocks);
  void stop(const char* reason);

  MemoryTimes times_;
  std::vector<Pool> pools_;  ///< The model's, then the draft model's. Empty if it does nothing.
  std::vector<BlockRange> released_;
  MemoryLevel level_;
  size_t touched_at_reading_ = 0;  ///< The pools' bytes when `level_` was read.
  size_t touched_before_step_ = 0;
  bool is_short_ = false;
  Instant next_reading_;
  std::optional<Instant> idle_since_;
};

}  // namespace tokenmill
