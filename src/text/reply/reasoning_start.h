#pragma once

#include <span>

#include "text/reply/plan.h"

namespace tokenmill {

/// Where the reply to a chat's prompt starts: a template may open the reasoning for the model, or
/// close it to turn it off. With `continues`, the prompt ends inside the reply.
Reasoning reasoning_after(std::span<const TokenId> prompt, bool continues,
                          const ReplySyntax& syntax, const Tokenizer& tokenizer);

}  // namespace tokenmill
