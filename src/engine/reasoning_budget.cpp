#include "engine/reasoning_budget.h"

#include <bit>

#include "base/strings.h"
#include "text/tokenizer.h"

namespace tokenmill {

std::optional<TokenId> ReasoningProgress::forced() const {
  // A character, or the model's own closer, may take this many tokens more.
  constexpr int kGrace = 4;
  if (phase_ == Phase::closing) return budget_->closing[matched_];
  const int grace = matched_ > 0 || missing_bytes_ > 0 ? kGrace : 0;
  if (phase_ != Phase::open || spent_ - grace < budget_->tokens) return std::nullopt;
  return budget_->closing[0];
}

void ReasoningProgress::accept(TokenId token) {
  if (phase_ == Phase::after) return;
  if (forced() == token) {
    matched_ = phase_ == Phase::closing ? matched_ + 1 : 1;
    phase_ = matched_ == budget_->closing.size() ? Phase::after : Phase::closing;
  } else if (phase_ == Phase::closing) {  // A grammar has overruled it.
    phase_ = Phase::after;
  } else {
    if (phase_ == Phase::open) ++spent_;
    for (const char byte : budget_->tokenizer->token_bytes(token)) read(byte);
  }
}

void ReasoningProgress::read(char byte) {
  const int leading_ones = std::countl_one(static_cast<uint8_t>(byte));
  missing_bytes_ = (leading_ones == 1 ? missing_bytes_ : leading_ones) - 1;
  if (missing_bytes_ < 0) missing_bytes_ = 0;
  if (phase_ == Phase::before) {
    if (matched_ == 0 && kBlankBytes.find(byte) != std::string_view::npos) return;
    if (byte != budget_->opener[matched_]) {
      phase_ = Phase::after;
    } else if (++matched_ == budget_->opener.size()) {
      phase_ = Phase::open;
      matched_ = 0;
    }
  } else if (phase_ == Phase::open) {
    // No closer has its first byte twice.
    if (byte != budget_->closer[matched_]) matched_ = 0;
    if (byte == budget_->closer[matched_]) ++matched_;
    if (matched_ == budget_->closer.size()) phase_ = Phase::after;
  }
}

}  // namespace tokenmill
