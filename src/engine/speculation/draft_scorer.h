#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/speculation/candidates.h"

namespace tokenmill {

/// Turns a set's features into probabilities: a softmax over the candidates and "none of them",
/// of weighted sums of the features. The weights follow what the target is seen to choose, so the
/// probabilities stay close to the rates of acceptance for this model and this traffic. Each scope
/// has its own, so nothing that one has sent shapes another's drafts.
class DraftScorer {
 public:
  explicit DraftScorer(bool recycling);

  /// Sets the candidates' probabilities and returns the likeliest; of no candidates, a zero.
  Guess score(const DraftQuery& query) const;

  /// Learns from a scored query that the target chose `token`.
  void learn(const DraftQuery& query, TokenId token);

 private:
  /// For greedy and for sampled sequences, each without and with the draft model's proposals.
  using Weights = std::array<Features, 4>;

  /// The place of a scope's weights; it may hold another's.
  struct Learned {
    uint64_t scope;
    Weights weights;
  };

  Weights starting_;
  std::vector<Learned> learned_;
};

}  // namespace tokenmill
