#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/mailbox.h"
#include "engine/reasoning_budget.h"
#include "engine/request.h"
#include "engine/sampler.h"
#include "engine/speculation/draft_state.h"
#include "scheduler/sequence.h"

namespace tokenmill {

class Guide;

/// A request inside the engine. While it waits, it holds little more than the request did; start()
/// sets aside what its steps will need.
class Job : public Sequence {
 public:
  /// The request is valid and has a seed.
  Job(Request request, int context, std::span<const TokenId> eos_tokens,
      std::function<void()> on_update);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  static Job& of(Sequence* sequence) { return *static_cast<Job*>(sequence); }

  std::unique_ptr<Generation> open() const { return Mailbox::open(mailbox_); }
  const SamplingParams& params() const { return params_; }
  int prompt_size() const { return prompt_size_; }
  /// Each has as many of `image_runs` as it has runs, in turn.
  std::span<const PromptImage> images() const { return images_; }
  int max_length() const { return max_length_; }
  bool cancelled() const { return mailbox_->cancelled(); }
  bool finished() const { return update_.finish.has_value(); }

  /// It has a place among the running, for the first time or again. Only between this and
  /// suspend() may it be part of a step.
  void start();
  void suspend();
  bool is_started() const { return work_ != nullptr; }

  /// Null without a grammar. A draft token must pass it before it joins `tokens`.
  Guide* guide() const { return guide_.get(); }
  const Grammar& grammar() const { return *grammar_; }

  /// Precedes each step that it is part of. The first sets aside the prompt's scores.
  void mark_scheduled(Instant now);

  /// For the draw of the token after the first `length`. It has no mask.
  DrawContext draw_context(int length) const;

  /// Whether `token`, appended to `tokens`, would end the output.
  bool would_stop_at(TokenId token) const;

  /// What is wanted of one position's logits, and where it goes. Valid until the next step.
  struct Reading {
    ScoredToken* scored = nullptr;     ///< Null if nothing is.
    bool draws = false;                ///< Otherwise `scored` has its token, to be scored.
    bool scores = false;               ///< Logprobs are wanted.
    DrawContext context;               ///< With the grammar's mask.
    Favourites* favourites = nullptr;  ///< Null unless they are wanted.
  };

  /// For the token after `position`, as if the draft up to there were right. Positions may be
  /// asked for concurrently.
  Reading reading_at(int position, bool with_favourites = false);

  /// Scores or samples what reading_at() wants.
  void read_logits(int position, std::span<const float> logits, Sampler& sampler,
                   bool with_favourites);

  /// Once the draft's rows have been read: if the branch is right, it takes the place of the rest
  /// of the draft, and its row is to be read too.
  bool take_branch();

  /// After a step of `rows` rows: accepts the draft as far as it equals what was sampled.
  void verify(int rows);

  // What verify() found. Index 0 is the position after the known tokens.
  bool has_sampled() const { return has_sampled_; }
  int accepted() const { return accepted_; }
  /// Of the draft as it was made, and so without a branch.
  int accepted_in_trunk() const { return accepted_ - (branch && branch->is_taken ? 1 : 0); }
  TokenId sampled(int index) const { return work_->sampled[index].token; }
  const Favourites& favourites(int index) const { return work_->favourites[index]; }

  /// Makes the accepted part of the draft known, and counts it, in `totals` too.
  void settle(DraftCounts& totals);

  /// After a step that has computed every known token: appends the sampled one, or finishes.
  void advance(Instant now);

  void finish(FinishReason reason, std::string error = {});

  /// Hands the consumer what advance() and finish() have produced, if anything.
  void deliver();

  DraftState& draft_state() { return work_->draft_state; }
  const DraftState& draft_state() const { return work_->draft_state; }

 private:
  struct Work {
    std::array<ScoredToken, kMaxDraftTokens + 1> sampled;
    std::array<Favourites, kMaxDraftTokens + 1> favourites;
    DraftState draft_state;
  };

  bool is_stop(int position, TokenId token) const;
  int matching_guesses() const;
  std::optional<TokenId> forced_after(int position, std::span<const uint32_t> allowed) const;
  bool follow_grammar();

  SamplingParams params_;
  int choice_;
  int prompt_size_;
  int max_length_;
  std::vector<TokenId> stop_tokens_;  ///< Sorted.
  std::shared_ptr<const Grammar> grammar_;
  std::vector<PromptImage> images_;
  std::unique_ptr<Guide> guide_;
  std::optional<ReasoningProgress> reasoning_;  ///< After the known tokens.
  std::vector<ScoredToken> prompt_scores_;
  std::unique_ptr<Work> work_;
  bool has_sampled_ = false;
  int accepted_ = 0;
  int guesses_ = 0;      ///< That the step had rows for.
  int undelivered_ = 0;  ///< Of the sampled tokens.
  GenerationUpdate update_;
  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace tokenmill
