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

struct BertNormalization {
  bool clean_text = true;  ///< Drops control characters, and makes all whitespace spaces.
  bool space_ideographs = true;
  bool strip_accents = true;
  bool lowercase = true;
};

Normalizer bert_normalizer(BertNormalization steps);

/// From SentencePiece's precompiled_charsmap. Fails if that is damaged.
Normalizer charsmap_normalizer(std::string_view charsmap);

/// Puts U+FFFD for each ill-formed part.
void repair_utf8(MarkedText& input);

}  // namespace tokenmill::bpe
