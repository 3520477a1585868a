#pragma once

#include <filesystem>
#include <vector>

#include "base/token.h"
#include "model/config.h"

namespace tokenmill::quantize {

/// Stretches of text, each run as a sequence of its own.
using Windows = std::vector<std::vector<TokenId>>;

inline constexpr int kWindowTokens = 512;

/// Tokenizes a UTF-8 file with `model`'s tokenizer. Of a long text, the windows are spread evenly.
Windows read_calibration_text(const std::filesystem::path& file, const std::filesystem::path& model,
                              const ModelConfig& config);

/// A part of the text, for measurements that cost more per token and need fewer.
Windows probe_windows(const Windows& windows);

int count_tokens(const Windows& windows);

}  // namespace tokenmill::quantize
