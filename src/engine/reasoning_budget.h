#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace tokenmill {

class Tokenizer;

/// Closes an output's reasoning once it has so many tokens. What it refers to must outlive it.
struct ReasoningBudget {
  int tokens = 0;
  const Tokenizer* tokenizer = nullptr;
  std::string_view opener;  ///< Empty if the prompt has opened the reasoning.
  std::string_view closer;
  std::vector<TokenId> closing;  ///< The closer, and what leads from it to the answer.
};

/// Where an output stands in its budget. It follows from the tokens alone, and a copy is cheap, so
/// a draft is treated exactly as the output would be.
class ReasoningProgress {
 public:
  explicit ReasoningProgress(const ReasoningBudget& budget)
      : budget_(&budget), phase_(budget.opener.empty() ? Phase::open : Phase::before) {}

  /// The token that must come next, if there is one.
  std::optional<TokenId> forced() const;

  void accept(TokenId token);

 private:
  enum class Phase : uint8_t { before, open, closing, after };

  void read(char byte);

  const ReasoningBudget* budget_;
  Phase phase_;
  int spent_ = 0;
  size_t matched_ = 0;     ///< Bytes of the next marker, or tokens of the closing.
  int missing_bytes_ = 0;  ///< Of the last character.
};

}  // namespace tokenmill
