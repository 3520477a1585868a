#pragma once

#include <vector>

#include "service/request.h"
#include "text/tokenizer.h"

namespace tokenmill {

/// The prompt that asks for a gap's text. Markers typed in the input stay text. Throws a 400 for a
/// model without the tokens.
std::vector<TokenId> encode_infill(const Tokenizer& tokenizer, const InfillInput& input,
                                   const EncodeLimits& limits);

}  // namespace tokenmill
