#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/pattern.h"

namespace tokenmill::bpe {

/// A stretch of text that merges never cross. Valid UTF-8, and not empty.
struct Word {
  std::string_view text;
  bool starts_input;
};

using WordSink = std::function<void(Word)>;

/// Splits or respells a word, passing on the results in order.
using PreTokenizer = std::function<void(Word, const WordSink&)>;

/// What becomes of a match.
enum class SplitBehavior : uint8_t {
  removed,
  isolated,
  merged_with_previous,
  merged_with_next,
  contiguous,
};

enum class PrependScheme : uint8_t { always, first, never };

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

PreTokenizer split_words(Pattern pattern, SplitBehavior behavior = SplitBehavior::isolated,
                         bool invert = false);

PreTokenizer split_at_whitespace();
PreTokenizer split_at_punctuation(SplitBehavior behavior = SplitBehavior::isolated);

/// Puts `prefix` before a word that does not start with it.
PreTokenizer prefix_words(std::string prefix, PrependScheme scheme);

PreTokenizer spell_spaces(std::string replacement);
PreTokenizer spell_byte_level();

/// SentencePiece's steps: `space` stands for each space and starts a word.
void add_metaspace(const std::string& space, PrependScheme scheme, bool splits,
                   std::vector<PreTokenizer>& steps);

}  // namespace tokenmill::bpe
