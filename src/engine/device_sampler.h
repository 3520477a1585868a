#pragma once

#include <utility>
#include <vector>

#include "backend/accelerator.h"
#include "engine/job.h"
#include "model/model.h"
#include "scheduler/scheduler.h"

namespace tokenmill {

/// Puts what Sampler would do to a row into a form that a device can run.
class DrawList {
 public:
  explicit DrawList(int vocab_size) : places_(vocab_size, -1) {}

  void clear();
  void add_draw(const SamplingParams& params, const DrawContext& context, bool with_favourites);
  void add_score(TokenId token, int alternatives);
  void add_nothing() { rows_.push_back({.given = 0}); }

  Draws draws() const { return {rows_, edits_, masks_}; }

 private:
  LogitEdit& edit_of(TokenId token);
  void add_edits(const SamplingParams& params, const DrawContext& context);

  std::vector<Draw> rows_;
  std::vector<LogitEdit> edits_;
  std::vector<uint32_t> masks_;
  std::vector<int> places_;  ///< By token, in `edits_`; all -1 between calls.
};

/// As Sampler::score(), from what the device found.
void read_score(const Drawn& drawn, ScoredToken& scored);
void read_favourites(const Drawn& drawn, Favourites& favourites);

/// Samples a step's rows where the model runs, so that no logits reach the host.
class DeviceSampler {
 public:
  explicit DeviceSampler(Model& model) : model_(model), list_(model.config().vocab_size) {}

  /// Follows the model's forward(), and starts it together with the first logits. The step before
  /// need not have finished.
  void project(const Batch& batch);

  /// Follows project(), and does not wait. A finished job's rows are passed over.
  void start(const Batch& batch, std::span<Sequence* const> logit_sequences, bool with_favourites);

  /// Until finish(): what stands for the job's next token in a batch.
  TokenId stand_in(const Job& job) const;

  /// Waits for the step, and hands each job its results.
  void finish();

 private:
  Model& model_;
  DrawList list_;
  std::vector<Job::Reading> readings_;               ///< One for each logit row.
  std::vector<std::pair<const Job*, int>> drawing_;  ///< Sorted; the rows that draw.
  BufferId logits_{};
};

}  // namespace tokenmill
