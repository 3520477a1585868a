#include "text/bpe/pre_tokenizer.h"

#include "text/bpe/spelling.h"
#include "text/bpe/unicode.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

// `tokenizers` has an older table of punctuation, which lacks the first class and has two more.
constexpr std::string_view kPunctuationPattern =
    R"((?![\u061D\u09FD\u0A76\u0C77\u0C84\u1B7D\u1B7E\u2E43-\u2E5D\x{10EAD}-\x{10F89})"
    R"(\x{1144B}-\x{1145D}\x{11660}-\x{116B9}\x{1183B}-\x{11FFF}\x{12FF1}\x{12FF2})"
    R"(\x{16E97}-\x{16FE2}\x{1E95E}\x{1E95F}])[\p{P}$+<=>^`|~\u166D\x{111C9}])";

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

PreTokenizer split_at_whitespace() {
  return [](Word word, const WordSink& sink) {
    for (size_t at = 0; at < word.text.size();) {
      at += leading_bytes(word.text.substr(at), is_whitespace);
      const size_t size = leading_bytes(word.text.substr(at), std::not_fn(is_whitespace));
      if (size > 0) sink({word.text.substr(at, size), word.starts_input && at == 0});
      at += size;
    }
  };
}

PreTokenizer split_at_punctuation(SplitBehavior behavior) {
  return split_words(Pattern::regex(kPunctuationPattern), behavior);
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

void add_metaspace(const std::string& space, PrependScheme scheme, bool splits,
                   std::vector<PreTokenizer>& steps) {
  steps.push_back(spell_spaces(space));
  steps.push_back(prefix_words(space, scheme));
  if (splits)
    steps.push_back(split_words(Pattern::literal(space), SplitBehavior::merged_with_next));
}

PreTokenizer spell_byte_level() {
  return
      [](Word word, const WordSink& sink) { sink({to_byte_level(word.text), word.starts_input}); };
}

}  // namespace tokenmill::bpe
