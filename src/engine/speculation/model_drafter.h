#pragma once

#include <memory>
#include <vector>

#include "base/clock.h"
#include "base/thread_pool.h"
#include "engine/speculation/candidates.h"
#include "engine/speculation/cost_curve.h"
#include "engine/speculation/draft_vocabulary.h"
#include "model/model.h"
#include "scheduler/cache_manager.h"

namespace tokenmill {

class DraftHead;

struct ModelDrafterOptions {
  ModelLimits
      limits;  ///< What the model has reserved. Its context may be shorter than the target's.
  int target_vocab_size;
  bool prefix_caching = true;
  uint64_t hash_seed = 0;
  /// What a step should take at most. A long prompt is read over several. Zero for no limit.
  double step_seconds = 0;
};

/// Asks a smaller model or a draft head, which samples as the target will, with the same random
/// draws. It has KV blocks and a prefix cache of its own, and reads a sequence only when it is
/// asked about it, so it costs nothing while it is not used.
class ModelDrafter {
 public:
  virtual ~ModelDrafter() = default;

  /// Sets aside the memory that a job will need.
  void prepare(Job& job) const;

  /// Precedes a step's questions. A sequence that is `alone` keeps no other waiting.
  void begin_step(bool alone);

  /// Leaves out a sequence that its context or its blocks cannot hold, one that it has not read to
  /// the end yet, and a draft that is longer than it can take back.
  void propose(std::span<const DraftQuery> queries);
  void observe(Job& job);
  void release(Job& job);

  /// What propose() would take. Reading a long prompt is spread over the tokens that it will serve.
  virtual double expected_seconds(std::span<const DraftQuery> queries) const = 0;

  /// The positions that one pass guesses.
  virtual int reach() const { return 1; }

  CacheManager& cache() { return cache_; }

  /// A step has gone by.
  void age() { cost_.drift(); }

 protected:
  ModelDrafter(Model& model, ThreadPool& pool, const ModelDrafterOptions& options);

  virtual void ask(std::span<const DraftQuery> queries) = 0;
  /// Computes `batch_`, and clears it.
  virtual void run_batch() = 0;

  /// Makes the shadow `text`, of which the last `guesses` never enter the cache. False if there is
  /// no room for it and `more` rows.
  bool follow(Job& job, std::span<const TokenId> text, int guesses, int more = 0);
  void settle(DraftState& state);
  /// Brings the shadow's rows up to `end`, with the last ones left in the batch. False if blocks or
  /// time run out first.
  bool add_rows(Job& job, int end);

  /// The share of the unread rows before `end` that one token should pay for.
  static double share_of_reading(const Job& job, int end);
  double seconds_for(double rows) const;

  /// The last batch's first `count` rows of logits, for these queries.
  std::span<const float> logits_for(std::span<const DraftQuery* const> queries, int count);
  /// What the job would sample from one of those rows.
  TokenId sample(const Job& job, std::span<const float> logits, int row, int worker,
                 Favourites& favourites);

  Model& model_;
  DraftHead* head_;  ///< The model, if it is one.
  ThreadPool& pool_;
  ModelLimits limits_;
  CacheLayout layout_;
  CacheManager cache_;
  CostCurve cost_;
  Batch batch_;

 private:
  struct Worker {
    Sampler sampler;
    std::vector<float> logits;
  };

  void give_states(const Job& job, int first_row);

  DraftVocabulary vocabulary_;
  std::vector<Worker> workers_;
  double step_seconds_;
  Instant deadline_ = Instant::max();
};

/// Turns a model's favourites for the query's position into features. `choice` is what it would
/// sample, if that is known.
void vote_for_model(const DraftQuery& query, Favourites favourites, std::optional<TokenId> choice);

/// One gives a token a pass, and the other a block of them.
std::unique_ptr<ModelDrafter> make_chain_drafter(Model& model, ThreadPool& pool,
                                                 const ModelDrafterOptions& options);
std::unique_ptr<ModelDrafter> make_block_drafter(DraftHead& head, ThreadPool& pool,
                                                 const ModelDrafterOptions& options);

/// Whichever of those suits the model.
std::unique_ptr<ModelDrafter> make_model_drafter(Model& model, ThreadPool& pool,
                                                 const ModelDrafterOptions& options);

}  // namespace tokenmill
