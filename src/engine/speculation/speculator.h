#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/arena.h"
#include "engine/options.h"
#include "engine/speculation/cost_curve.h"
#include "engine/speculation/draft_scorer.h"
#include "engine/speculation/model_drafter.h"
#include "engine/speculation/recycling_drafter.h"
#include "engine/speculation/suffix_drafter.h"
#include "scheduler/scheduler.h"

namespace tokenmill {

/// Decides, for each step, which sequences get a draft, from which drafters and how long. A draft
/// token is worth the probability that it is accepted, and costs the tokens that the engine would
/// make in the time its row adds. Only construction, prepare() and grammars allocate.
class Speculator {
 public:
  /// `model_drafter` may be null.
  Speculator(const SpeculationOptions& options, std::unique_ptr<ModelDrafter> model_drafter,
             uint64_t hash_seed);

  /// The job has started, or started again.
  void prepare(Job& job) const;

  /// Null without a draft model.
  CacheManager* draft_cache() { return model_drafter_ ? &model_drafter_->cache() : nullptr; }

  /// Gives drafts to running sequences, for a step of at most `rows` rows.
  void draft(std::span<Sequence* const> running, const Demand& demand, int rows);

  /// Learns from a step that took `seconds`, once its drafts are verified and before they are
  /// settled.
  void observe(const Step& step, double seconds);

  /// The job has ended.
  void release(Job& job);

  /// The job has lost its place among the running.
  void suspend(Job& job);

 private:
  /// A draft token on offer.
  struct Offer {
    Job* job;
    int depth;
    float chance;  ///< That it and the draft before it are accepted.
    bool is_branch = false;
  };

  static constexpr double kUsualModelLift = 0.5;

  bool plain_step_is_due();
  double worth_of(double chance) const;
  double tokens_per_plain_step_time() const;
  void set_prices(int room);
  void open_query(Job& job, float chance);
  Guess leader_of(const DraftQuery& query) const;
  void run_round(std::span<const DraftQuery> queries);
  double gain_from_model(const DraftQuery& query, double without, double row_price) const;
  bool model_would_pay(std::span<const DraftQuery> queries) const;
  void ask_model(std::span<const DraftQuery> queries);
  void offer_branches();
  void keep_best_offers();
  void record_cost(const Step& step, double seconds);

  SpeculationOptions options_;
  uint64_t hash_seed_;
  std::optional<RecyclingDrafter> recycling_drafter_;
  SuffixDrafter suffix_drafter_;
  std::unique_ptr<ModelDrafter> model_drafter_;
  DraftScorer scorer_;
  CostCurve cost_;

  // Running averages.
  double tokens_ratio_ = 1;  ///< A step's tokens, over what it would have given without drafts.
  double time_ratio_ = 1;    ///< The same for its time.
  /// The share of the other drafters' doubt that the draft model removes.
  double model_lift_ = kUsualModelLift;

  // The step in hand.
  int base_rows_ = 0;
  double drafting_seconds_ = 0;
  std::vector<double> prices_;  ///< In tokens, for each number of extra rows from zero.
  double least_price_ = 0;      ///< Of any one row.
  Arena arena_;
  CandidateSet* candidate_sets_;  ///< One for each query.
  std::vector<DraftQuery> queries_;
  std::vector<Guess> leaders_;  ///< One for each query of the round.
  std::vector<Offer> offers_;

  int steps_since_plain_ = 0;
  int plain_interval_ = 1;
  uint64_t last_batch_id_ = 0;  ///< Identifies the sequences of the last step that was timed.
};

}  // namespace tokenmill
