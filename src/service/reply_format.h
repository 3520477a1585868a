#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/runtime.h"
#include "text/grammar/grammar.h"
#include "text/reply/plan.h"

namespace tokenmill {

struct CompletionParams;

/// Fits requests' plans to one model: its syntax, and grammars over its vocabulary. Thread-safe.
class ReplyFormats {
 public:
  /// `runtime` must outlive this.
  explicit ReplyFormats(const Runtime& runtime);

  /// Completes the plan and the text options of `params`, and returns the grammar, if one is
  /// needed. Throws a 400 for what the model cannot do or a grammar cannot enforce, and
  /// CompileBudgetExceeded.
  std::shared_ptr<const Grammar> fit(CompletionParams& params, bool continues,
                                     std::span<const TokenId> prompt, CompileBudget compile_budget);

 private:
  const Tokenizer& tokenizer_;
  const ReplySyntax syntax_;
  const std::vector<TokenId> markers_;
  GrammarCache grammars_;
};

}  // namespace tokenmill
