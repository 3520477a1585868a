#include <algorithm>

#include "engine/speculation/model_drafter.h"
#include "model/draft/draft_head.h"

namespace tokenmill {
namespace {

/// One pass for a whole draft, as in DFlash. Its guess for a position does not depend on the tokens
/// that the draft has before it.
class BlockDrafter final : public ModelDrafter {
 public:
  BlockDrafter(DraftHead& head, ThreadPool& pool, const ModelDrafterOptions& options)
      : ModelDrafter(head, pool, options), shape_(*head.block_shape()) {
    waiting_.reserve(limits_.sequences);
  }

  int reach() const override { return std::min(shape_.rows - shape_.first_guess, kMaxDraftTokens); }

  double expected_seconds(std::span<const DraftQuery> queries) const override {
    double rows = 0;
    for (const DraftQuery& query : queries) {
      const Job& job = *query.job;
      if (!needs_pass(query)) continue;
      rows += shape_.rows + kContextRowCost * share_of_reading(job, job.computed);
    }
    return rows > 0 ? seconds_for(rows) : 0;
  }

 private:
  /// Of a block's row. A row of the context passes only attention's first projections.
  static constexpr double kContextRowCost = 0.2;

  bool needs_pass(const DraftQuery& query) const {
    return query.job->draft_state().guessed_block == 0 && query.depth < reach();
  }

  void ask(std::span<const DraftQuery> queries) override {
    const int most_rows = std::min(limits_.rows, kMaxLogitRows);
    if (shape_.rows > most_rows) return;
    waiting_.clear();
    for (const DraftQuery& query : queries) {
      if (needs_pass(query) && add_context(*query.job)) waiting_.push_back(&query);
    }
    run_batch();
    for (const DraftQuery* query : waiting_) settle(query->job->draft_state());
    for (std::span left(waiting_); !left.empty();) {
      const size_t count = std::min<size_t>(left.size(), most_rows / shape_.rows);
      guess_blocks(left.first(count));
      left = left.subspan(count);
    }
    for (const DraftQuery& query : queries) {
      const DraftState& state = query.job->draft_state();
      if (query.depth < state.guessed_block) vote_for_model(query, state.block[query.depth], {});
    }
  }

  /// The context is all that is known but the last token, which starts the block.
  bool add_context(Job& job) {
    if (!follow(job, std::span(job.tokens).first(job.known()), 1, shape_.rows - 1)) return false;
    return job.draft_state().written == job.computed || add_rows(job, job.computed);
  }

  void run_batch() override {
    if (batch_.rows() > 0) head_->store_context(batch_);
    batch_.clear();
  }

  bool add_block(Job& job) {
    Sequence& shadow = job.draft_state().shadow;
    const int end = job.computed + shape_.rows;
    if (cache_.blocks_for_rows(shadow, end) > cache_.available()) return false;
    while (shadow.drafted < shape_.rows) shadow.extend_draft(shape_.mask_token);
    for (int i = 0; i < reach(); ++i) {
      batch_.logit_rows.push_back(batch_.rows() + shape_.first_guess + i);
    }
    cache_.add_rows(shadow, job.computed, end, batch_);
    batch_.horizons.resize(batch_.rows(), end - 1);
    return true;
  }

  void guess_blocks(std::span<const DraftQuery*> queries) {
    const Instant start = steady_now();
    size_t count = 0;
    for (const DraftQuery* query : queries) {
      if (add_block(*query->job)) queries[count++] = query;
    }
    if (count == 0) return;
    model_.forward(batch_);
    const int rows = static_cast<int>(batch_.logit_rows.size());
    const std::span<const float> logits = logits_for(queries.first(count), rows);
    pool_.run(rows, [&](int row, int worker) {
      Job& job = *queries[row / reach()]->job;
      sample(job, logits, row, worker, job.draft_state().block[row % reach()]);
    });
    for (const DraftQuery* query : queries.first(count))
      query->job->draft_state().guessed_block = reach();
    cost_.record(batch_.rows(), seconds_between(start, steady_now()));
    batch_.clear();
  }

  DraftHead::BlockShape shape_;
  std::vector<const DraftQuery*> waiting_;  ///< Their context is read, and their block is next.
};

}  // namespace

std::unique_ptr<ModelDrafter> make_block_drafter(DraftHead& head, ThreadPool& pool,
                                                 const ModelDrafterOptions& options) {
  return std::make_unique<BlockDrafter>(head, pool, options);
}

}  // namespace tokenmill
