#pragma once

#include <functional>
#include <string>

#include "text/bpe/marked_text.h"
#include "text/bpe/pattern.h"

namespace tokenmill::bpe {

/// Rewrites valid UTF-8 before it is split into words.
using Normalizer = std::function<void(MarkedText&)>;

/// NFD, NFC, NFKD or NFKC.
Normalizer unicode_normalizer(bool compose, bool compatibility);
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string replacement);
Normalizer strip_normalizer(bool left, bool right);
Normalizer lowercase_normalizer();

/// Puts U+FFFD for each ill-formed part.
void repair_utf8(MarkedText& input);

}  // namespace tokenmill::bpe
