// SentencePiece's compiled normalization rules, applied as `tokenizers` applies them.
#include <utf8proc.h>

#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "text/bpe/normalizer.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

/// The size of a trie in bytes, that trie as darts-clone's double array, and then the replacements,
/// each ended by a zero.
class Charsmap {
 public:
  explicit Charsmap(std::string_view blob) {
    uint32_t size = 0;
    if (blob.size() >= sizeof(size)) std::memcpy(&size, blob.data(), sizeof(size));
    if (size < sizeof(uint32_t) || size > blob.size() - sizeof(size)) {
      fail("the precompiled charsmap is damaged");
    }
    units_.resize(size / sizeof(uint32_t));
    std::memcpy(units_.data(), blob.data() + sizeof(size), units_.size() * sizeof(uint32_t));
    replacements_ = blob.substr(sizeof(size) + size);
    if (!is_valid_utf8(replacements_)) fail("the precompiled charsmap is damaged");
  }

  /// The replacement of the shortest rule that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const {
    constexpr uint32_t kIsValue = 1U << 31;
    constexpr uint32_t kHasValue = 1U << 8;
    size_t node = offset(units_[0]);
    for (const uint8_t byte : text) {
      node ^= byte;
      if (byte == 0 || node >= units_.size()) break;
      const uint32_t unit = units_[node];
      if ((unit & (kIsValue | 0xFF)) != byte) break;
      node ^= offset(unit);
      if ((unit & kHasValue) == 0) continue;
      const size_t start = node < units_.size() ? units_[node] & ~kIsValue : SIZE_MAX;
      if (start >= replacements_.size() || is_utf8_continuation(replacements_[start])) break;
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

 private:
  static uint32_t offset(uint32_t unit) { return (unit >> 10) << ((unit & (1U << 9)) >> 6); }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

size_t first_grapheme_size(std::string_view text) {
  const auto is_ascii = [&](size_t at) { return static_cast<uint8_t>(text[at]) < 0x80; };
  if (text.size() == 1 || (is_ascii(0) && is_ascii(1) && text[0] != '\r')) return 1;
  std::string_view rest = text;
  auto last = static_cast<int32_t>(take_char(rest).code);
  int32_t state = 0;
  const auto continues = [&](char32_t code) {
    const int32_t before = last;
    last = static_cast<int32_t>(code);
    return !utf8proc_grapheme_break_stateful(before, last, &state);
  };
  return text.size() - rest.size() + leading_bytes(rest, continues);
}

void apply_charsmap(const Charsmap& rules, MarkedText& input) {
  // Longer graphemes are looked up a character at a time.
  constexpr size_t kLongestWhole = 5;
  const std::string_view text = input.text;
  Rewriter rewriter(input);
  const auto replace = [&](size_t at, size_t size) {
    const std::optional<std::string_view> replacement = rules.find(text.substr(at, size));
    if (replacement) rewriter.replace({at, at + size}, *replacement);
    return replacement.has_value();
  };
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + first_grapheme_size(text.substr(at));
    if ((end - at <= kLongestWhole && replace(at, end - at)) || end - at == 1) continue;
    for (size_t size = 0; at < end; at += size) {
      size = first_char(text.substr(at)).size;
      replace(at, size);
    }
  }
  rewriter.commit();
}

}  // namespace

Normalizer charsmap_normalizer(std::string_view charsmap) {
  return [rules = std::make_shared<const Charsmap>(charsmap)](MarkedText& input) {
    apply_charsmap(*rules, input);
  };
}

}  // namespace tokenmill::bpe
