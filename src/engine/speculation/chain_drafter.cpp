#include <algorithm>

#include "engine/speculation/model_drafter.h"

namespace tokenmill {
namespace {

/// A pass for each token of a draft: a draft model, an MTP layer or EAGLE-3.
class ChainDrafter final : public ModelDrafter {
 public:
  ChainDrafter(Model& model, ThreadPool& pool, const ModelDrafterOptions& options)
      : ModelDrafter(model, pool, options) {
    answered_.reserve(limits_.sequences);
  }

  double expected_seconds(std::span<const DraftQuery> queries) const override {
    double rows = 0;
    double passes_behind = 0;
    for (const DraftQuery& query : queries) {
      const Job& job = *query.job;
      const int size = static_cast<int>(text_of(job).size());
      if (size > limits_.context) continue;
      rows += 1 + share_of_reading(job, size - 1);
      if (head_ != nullptr) passes_behind += std::max(0, size - next_own_end(job));
    }
    return seconds_for(rows) + passes_behind * seconds_for(1);
  }

 private:
  /// A head's row has the token after its position.
  std::span<const TokenId> text_of(const Job& job) const {
    return std::span(job.tokens).subspan(head_ != nullptr ? 1 : 0);
  }

  /// Where a head must stop next, as the row after it reads its own output.
  static int next_own_end(const Job& job) {
    return std::max(job.draft_state().written + 1, job.computed);
  }

  void ask(std::span<const DraftQuery> queries) override {
    answered_.clear();
    for (const DraftQuery& query : queries) {
      Job& job = *query.job;
      if (layout_.state_blocks > 0 && job.drafted >= kMaxUnfoldedRows) continue;
      // The last known token counts as a guess too, so that the row which is asked for never lies
      // in a shared block.
      if (!follow(job, text_of(job), job.drafted + 1) || !catch_up(job)) continue;
      if (!add_rows(job, static_cast<int>(text_of(job).size()))) continue;
      batch_.logit_rows.push_back(batch_.rows() - 1);
      answered_.push_back(&query);
    }
    run_batch();
  }

  /// Takes a head through the part of the draft that it was not asked about.
  bool catch_up(Job& job) {
    while (head_ != nullptr && next_own_end(job) < std::ssize(text_of(job))) {
      if (!add_rows(job, next_own_end(job))) return false;
      batch_.logit_rows.push_back(batch_.rows() - 1);
      const int last = static_cast<int>(answered_.size());
      run_batch();
      keep_output(job, last);
    }
    return true;
  }

  void keep_output(Job& job, int row) {
    std::ranges::copy(model_.hidden_rows(row, 1), job.draft_state().head_output.begin());
  }

  void run_batch() override {
    if (batch_.rows() == 0) return;
    const Instant start = steady_now();
    model_.forward(batch_);
    if (const int count = static_cast<int>(answered_.size()); count > 0) {
      for (int row = 0; head_ != nullptr && row < count; ++row)
        keep_output(*answered_[row]->job, row);
      const std::span<const float> logits = logits_for(answered_, count);
      pool_.run(count, [&](int row, int worker) {
        Favourites favourites;
        const TokenId choice = sample(*answered_[row]->job, logits, row, worker, favourites);
        vote_for_model(*answered_[row], favourites, choice);
      });
    }
    // Much of a head's time is in its logits, which a prompt's rows go without.
    if (head_ == nullptr || !answered_.empty()) {
      cost_.record(batch_.rows(), seconds_between(start, steady_now()));
    }
    batch_.clear();
    answered_.clear();
  }

  std::vector<const DraftQuery*> answered_;  ///< For the batch's first logit rows.
};

}  // namespace

std::unique_ptr<ModelDrafter> make_chain_drafter(Model& model, ThreadPool& pool,
                                                 const ModelDrafterOptions& options) {
  return std::make_unique<ChainDrafter>(model, pool, options);
}

}  // namespace tokenmill
