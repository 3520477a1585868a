#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/speculation/candidates.h"

namespace tokenmill {

/// The part of its head that a drafter computes: the common tokens, and for each sequence those of
/// its own text and those that the target has considered there. It comes in runs of kOutputRun.
class DraftVocabulary {
 public:
  /// Without `trims`, and for a small vocabulary, it is the whole.
  DraftVocabulary(int size, bool trims);

  void prepare(Job& job) const;

  /// Notes the target's favourites of a verified step.
  void observe(Job& job) const;

  /// The runs that any of them needs; empty for all. Valid until the next call.
  std::span<const int32_t> runs_for(std::span<const DraftQuery* const> queries);

  /// Copies the job's part of a row that was computed for runs_for(). The rest of `own`, which is
  /// as long as the target's vocabulary, becomes minus infinity, so no job sees another's tokens.
  void select(const Job& job, std::span<const float> logits, std::span<float> own) const;

 private:
  bool is_whole() const { return common_runs_ == all_runs_; }
  void add(Job& job, TokenId token) const;

  int all_runs_;
  int common_runs_;
  std::vector<int32_t> runs_;
};

}  // namespace tokenmill
