#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "engine/speculation/candidates.h"
#include "engine/speculation/cost_curve.h"
#include "model/model.h"
#include "scheduler/cache_manager.h"

namespace tokenmill {

/// Asks a smaller model, which samples as the target will, with the same random draws. It has KV
/// blocks and a prefix cache of its own, and reads a sequence only when it is asked about it, so
/// it costs nothing while it is not used.
class ModelDrafter {
 public:
  /// `model` has reserved `limits`, whose context may be shorter than the target's.
  ModelDrafter(Model& model, ThreadPool& pool, const ModelLimits& limits, int target_vocab_size,
               bool prefix_caching, uint64_t hash_seed);

  /// Sets aside the memory that a job will need.
  void prepare(Job& job) const;

  /// Leaves out a sequence that its context or its blocks cannot hold, and a draft that is
  /// longer than its recurrent state can take back.
  void propose(std::span<const DraftQuery> queries);
  void observe(Job& job);
  void release(Job& job);

  /// What propose() would take. Reading a long prompt is spread over the tokens that it will serve.
  double expected_seconds(std::span<const DraftQuery> queries) const;

  CacheManager& cache() { return cache_; }

  /// A step has gone by.
  void age() { cost_.drift(); }

 private:
  struct Worker {
    Sampler sampler;
    std::vector<float> logits;  ///< For a model whose padding differs from the target's.
  };

  bool follow(Job& job);
  void settle(DraftState& state);
  void add_rows(const DraftQuery& query);
  void run_batch();
  void read_logits(const DraftQuery& query, std::span<const float> logits, Worker& worker) const;

  Model& model_;
  ThreadPool& pool_;
  ModelLimits limits_;
  CacheLayout layout_;
  CacheManager cache_;
  CostCurve cost_;
  std::vector<Worker> workers_;
  Batch batch_;
  std::vector<const DraftQuery*> answered_;  ///< One for each of the batch's logit rows.
};

}  // namespace tokenmill
