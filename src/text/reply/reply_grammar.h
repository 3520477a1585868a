#pragma once

#include <memory>

#include "base/error.h"
#include "text/grammar/grammar.h"
#include "text/reply/plan.h"

namespace tokenmill {

/// A failure that a tool's schema caused, and not the constraint on the content.
class ToolSchemaError : public UsageError {
 public:
  using UsageError::UsageError;
};

/// The grammar of a whole reply: free reasoning, and then the content or the calls. Null if the
/// plan enforces nothing. Throws UsageError for what cannot be enforced, and GrammarQuotaExceeded.
std::shared_ptr<const Grammar> reply_grammar(const ReplyPlan& plan, GrammarCache& cache,
                                             CompileBudget compile_budget = CompileBudget::full);

}  // namespace tokenmill
