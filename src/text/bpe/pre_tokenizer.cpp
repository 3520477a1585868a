#include "text/bpe/pre_tokenizer.h"

#include "text/bpe/spelling.h"

namespace tokenmill::bpe {
namespace {

/// Whether a part of a word, which is a match or a gap, stays with the part before it.
bool joins_previous(SplitBehavior behavior, bool after_match, bool is_match) {
  switch (behavior) {
    case SplitBehavior::merged_with_previous:
      return is_match && !after_match;
    case SplitBehavior::merged_with_next:
      return after_match && !is_match;
    case SplitBehavior::contiguous:
      return is_match == after_match;
    default:
      return false;
  }
}

}  // namespace

PreTokenizer split_words(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](Word word, const WordSink& sink) {
    size_t begin = 0;
    size_t end = 0;
    bool after_match = false;
    const auto flush = [&] {
      if (begin < end)
        sink({word.text.substr(begin, end - begin), word.starts_input && begin == 0});
      begin = end;
    };
    const auto add_part = [&](size_t part_end, bool is_match) {
      if (!joins_previous(behavior, after_match, is_match)) flush();
      end = part_end;
      if (is_match && behavior == SplitBehavior::removed) begin = end;
      after_match = is_match;
    };
    const auto add_match = [&](ByteRange match) {
      if (end < match.begin) add_part(match.begin, invert);
      add_part(match.end, !invert);
    };
    pattern.for_each_match(word.text, std::cref(add_match));
    if (end < word.text.size()) add_part(word.text.size(), invert);
    flush();
  };
}

PreTokenizer prefix_words(std::string prefix, PrependScheme scheme) {
  return [prefix = std::move(prefix), scheme](Word word, const WordSink& sink) {
    const bool applies =
        scheme == PrependScheme::always || (scheme == PrependScheme::first && word.starts_input);
    if (applies && !word.text.starts_with(prefix)) {
      sink({prefix + std::string(word.text), word.starts_input});
    } else {
      sink(word);
    }
  };
}

PreTokenizer spell_spaces(std::string replacement) {
  return [replacement = std::move(replacement)](Word word, const WordSink& sink) {
    std::string spelled;
    for (const char byte : word.text) {
      if (byte == ' ') {
        spelled += replacement;
      } else {
        spelled += byte;
      }
    }
    sink({spelled, word.starts_input});
  };
}

PreTokenizer spell_byte_level() {
  return
      [](Word word, const WordSink& sink) { sink({to_byte_level(word.text), word.starts_input}); };
}

}  // namespace tokenmill::bpe
