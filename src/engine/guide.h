#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/draft_counts.h"
#include "text/grammar/matcher.h"

namespace tokenmill {

/// Keeps one job's output, and its draft, within a grammar. A depth counts draft tokens after the
/// accepted ones. A step only reads masks; they are made before it, in portions of bounded work.
/// Nothing throws: a grammar that fails must not fail the step, so accept() reports it.
class Guide {
 public:
  /// `stop_tokens` is sorted, and must outlive the guide. Before the output has `least_tokens`,
  /// they are allowed only if nothing else is.
  Guide(std::span<const TokenId> stop_tokens, int least_tokens);

  /// Precedes all work.
  void attach(std::shared_ptr<grammar::Tables> tables) { tables_ = std::move(tables); }
  bool is_attached() const { return tables_ != nullptr; }

  /// Whether the next token has its mask. Only then may the job draft, or join a step.
  bool is_ready() const { return ready_ || overwhelmed_; }

  /// Gets ready if the tables have that mask already.
  void look_up_mask();

  /// Does a slice of the work on that mask.
  void work_on_mask();

  /// Frees the masks, for a job that has lost its place.
  void suspend();

  // What takes more than a little work counts as forbidden for a draft.
  bool allows(int depth, TokenId token);

  /// Makes `token` the draft's next, if it is allowed.
  bool extend(int depth, TokenId token);

  /// The likely start of the only text that may follow, if there is just one.
  std::optional<TokenId> forced_token(int depth);

  /// Makes the mask after so many draft tokens. Without `may_compute` the tables must have it.
  bool make_draft_mask(int depth, bool may_compute);

  /// The tokens that may follow; empty if the grammar has failed.
  std::span<const uint32_t> mask(int depth) const;

  /// Moves on by a token of the output, and drops the draft. Returns an error, or null.
  const char* accept(TokenId token);

  /// Whether it is an error of accept(), which sending the request again would not cure.
  static bool blames_grammar(std::string_view error);

  /// For MaskScheduler: the lowest goes first.
  double virtual_time = 0;

 private:
  /// How things stood before the first slice of an unfinished mask.
  struct Attempt {
    grammar::Budget budget;
    int compactions;
  };

  bool is_stop(TokenId token) const;
  const Matcher::Place& place(int depth) const;
  void catch_up();
  void fill_mask(int depth);
  void become_ready();

  /// What `work` returns, or a default value if it takes more than `allowance`.
  template <typename Work>
  auto within(grammar::Budget& allowance, const Work& work) -> decltype(work());

  std::span<const TokenId> stop_tokens_;
  int least_tokens_;
  std::shared_ptr<grammar::Tables> tables_;
  std::optional<Matcher> matcher_;
  int matched_ = 0;
  std::vector<TokenId> unmatched_;  ///< Accepted, but not yet given to the matcher.
  bool looked_up_ = false;
  bool ready_ = false;
  bool overwhelmed_ = false;
  std::optional<Attempt> attempt_;
  grammar::Budget draft_allowance_{0};
  std::array<Matcher::Place, kMaxDraftTokens> draft_places_;
  std::array<std::vector<uint32_t>, kMaxDraftTokens + 1> masks_;
};

}  // namespace tokenmill
