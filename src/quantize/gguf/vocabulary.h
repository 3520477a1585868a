#pragma once

#include "base/token.h"
#include "formats/gguf_writer.h"

namespace tokenmill::quantize {

/// Translates a folder's tokenizer into GGUF's keys, padded to `size` tokens. `spellings` are by
/// template variable, such as `pad_token`. Fails if GGUF cannot say how it splits text.
void describe_vocabulary(const std::filesystem::path& folder, int size,
                         std::span<const TokenId> end_tokens,
                         const std::map<std::string, std::string>& spellings,
                         GgufMetadata& metadata);

}  // namespace tokenmill::quantize
