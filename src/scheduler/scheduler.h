#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/batch.h"
#include "scheduler/cache_manager.h"
#include "scheduler/fair_share.h"
#include "scheduler/options.h"
#include "scheduler/sequence.h"
#include "scheduler/stats.h"

namespace tokenmill {

/// What the running sequences that are not paused need, for choosing a step's size.
struct Demand {
  int decodes = 0;             ///< Sequences that need a single row.
  int prefill_rows = 0;        ///< What the others need together.
  int deepest_prefill = 0;     ///< The furthest position at which one of them would go on.
  bool scores_prompt = false;  ///< One of them wants logits before its last row.
  int paused_decodes = 0;
};

/// A batch, and the sequences behind it.
struct Step {
  Batch batch;
  // The batch's branches come last in its lists, and are not in these.
  std::vector<Sequence*> sequences;        ///< One for each of `batch.sequences`.
  std::vector<Sequence*> logit_sequences;  ///< One for each of `batch.logit_rows`.
};

/// Decides what each step computes. It knows no clock, threads, tensors or text, and allocates only
/// when a sequence is added, gets a place or deals with a store. A step is admit(), plan(), and
/// then commit() or abandon(); between steps sequences may be added, extended and removed. Before
/// plan(), a running sequence that needs a single row may be given a draft and a branch; if the
/// step computes it, its owner settles it before commit().
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  /// The sequence must stay in place until it is removed, and never pass `max_length` tokens.
  void add(Sequence& sequence, int max_length);

  /// Ends a sequence, finished or cancelled. Its full blocks stay cached.
  void remove(Sequence& sequence);

  /// Chooses the running sequences, such that the pool has room to compute all their known tokens.
  /// One that has to give way is computed again later, as far as the cache has lost it.
  void admit();

  Demand demand() const;

  /// Those that admit() chose, less any that wait for the store.
  std::span<Sequence* const> running() const { return ready_; }

  /// Plans at most `rows` rows, decodes first; at least one, if any sequence that is not paused has
  /// a token to compute. Drafts are cut to the rows and blocks that no known token needs, and to
  /// what a recurrent state can take back. A bidirectional image is never cut, and may go over
  /// `rows`; `max_rows` must have room for the longest beside a row for each sequence.
  const Step& plan(int rows);

  /// Records that the step was computed.
  void commit();

  /// Removes the sequences of a step that failed, and keeps its rows out of the cache.
  void abandon();

  SchedulerStats stats() const;

  /// Between steps its pool may be limited and shrunk. A lone sequence runs whatever the limit.
  CacheManager& cache() { return cache_; }

 private:
  /// The blocks that are left once every running sequence has room for its known tokens.
  int spare_blocks() const;
  int blocks_to_grow() const;
  void catch_up(Sequence& sequence);
  bool try_admit(Sequence& sequence);
  bool admit_next();
  bool take_blocks_for(Sequence& sequence);
  int64_t blocks_of(const Sequence& sequence) const;
  void count_blocks();
  void preempt(Sequence& sequence);
  void release(Sequence& sequence);
  void search_store(Sequence& sequence);
  void start_restore(Sequence& sequence);
  void finish_restore(Sequence& sequence);
  void offer_to_store(const Sequence& sequence);
  void fit_drafts(int rows);
  void plan_prefills(int rows);
  void plan_branches(int rows);
  bool should_wait(const Sequence& sequence, size_t first_prefill) const;
  void plan_rows(Sequence& sequence, int rows);
  void keep_checkpoints();

  SchedulerOptions options_;
  CacheManager cache_;
  FairShare shares_;
  // Each in order of arrival.
  std::vector<Sequence*> waiting_;
  std::vector<Sequence*> running_;
  std::vector<Sequence*> ready_;
  std::vector<Sequence*> prefilling_;
  Sequence trial_;  ///< Lends its tables to a waiting sequence, which may turn out not to fit.
  Step step_;
  uint64_t arrivals_ = 0;
  SchedulerStats totals_;
};

}  // namespace tokenmill
