#pragma once

#include <span>

#include "base/token.h"

namespace tokenmill {

/// How a model did at one position. A logit that is not finite makes its figures NaN.
struct PositionScore {
  double loss = 0;  ///< -ln of the probability of the token that came next.
  double reference_loss = 0;
  double divergence = 0;  ///< KL(reference || model), in nats.
  bool same_best = false;
};

/// Scores one row of logits. Without `reference`, which is otherwise as long, only `loss` is set.
PositionScore score_position(std::span<const float> logits, std::span<const float> reference,
                             TokenId next);

}  // namespace tokenmill
