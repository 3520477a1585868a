#pragma once

#include <span>

#include "service/prompts.h"

namespace tokenmill {

/// About the most memory that a request holds beside its KV blocks and its reply.
size_t request_bytes(const CompletionParams& params, std::span<const EncodedPrompt> prompts);

}  // namespace tokenmill
