#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "engine/job.h"
#include "engine/speculation/features.h"

namespace tokenmill {

/// The tokens that drafters have named for one position, and what speaks for each.
class CandidateSet {
 public:
  struct Candidate {
    TokenId token;
    float probability;  ///< That the target takes it; set by the DraftScorer.
    Features features;
  };

  /// Names `token`. A full set gives up its last candidate for it.
  Features& operator[](TokenId token) {
    for (Candidate& candidate : candidates()) {
      if (candidate.token == token) return candidate.features;
    }
    if (size_ < candidates_.size()) ++size_;
    return (candidates_[size_ - 1] = {token}).features;
  }

  std::span<Candidate> candidates() { return std::span(candidates_).first(size_); }
  std::span<const Candidate> candidates() const { return std::span(candidates_).first(size_); }

  template <typename Keep>
  void keep_if(const Keep& keep) {
    const auto dropped = [&](const Candidate& candidate) { return !keep(candidate.token); };
    size_ -= std::ranges::remove_if(candidates(), dropped).size();
  }

  void clear() {
    size_ = 0;
    model_choice.reset();
  }

  std::optional<TokenId> model_choice;  ///< Empty unless the draft model or head has answered.

 private:
  std::array<Candidate, 160> candidates_;
  size_t size_ = 0;
};

/// The question of which token follows a job's `tokens`, its draft so far included. A drafter
/// answers by naming candidates, and a wrong guess costs time and nothing else.
struct DraftQuery {
  Job* job;
  CandidateSet* named;
  int depth;     ///< The length of that draft.
  float chance;  ///< That all of it is accepted.
};

}  // namespace tokenmill
