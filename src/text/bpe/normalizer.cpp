#include "text/bpe/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/strings.h"
#include "text/bpe/unicode.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

/// No character before this one combines with what precedes it.
constexpr char32_t kFirstCombiningMark = 0x300;

int mark_class(int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

/// Sorts each run of combining marks by class, keeping the order within a class.
void order_marks(std::vector<int32_t>& codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run, codes.end(), 0, mark_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, mark_class);
    run = end == run ? run + 1 : end;
  }
}

/// utf8proc_map would do this in one call, but it orders marks in quadratic time.
std::string normalize_run(std::string_view run, bool compose, bool compatibility) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE |
                                                      (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<int32_t> codes;
  while (!run.empty()) {
    std::array<int32_t, 32> parts;  // The longest decomposition, U+FDFA's, has 18.
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(take_char(run).code),
                                               parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  order_marks(codes);
  if (compose) codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string result;
  for (const int32_t code : codes) append_utf8(result, code);
  return result;
}

/// Whether it cannot be normalized apart from what precedes it.
bool continues_run(char32_t code) {
  return code >= kFirstCombiningMark && !is_normalization_barrier(code);
}

void normalize_unicode(MarkedText& input, bool compose, bool compatibility) {
  const std::string_view text = input.text;
  const auto is_ascii = [&](size_t at) {
    return at == text.size() || static_cast<uint8_t>(text[at]) < 0x80;
  };
  Rewriter rewriter(input);
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + 1;
    if (is_ascii(at) && is_ascii(end)) continue;
    const Utf8Char first = first_char(text.substr(at));
    end = at + first.size;
    if (is_normalization_barrier(first.code)) continue;
    end += leading_bytes(text.substr(end), continues_run);
    const std::string_view run = text.substr(at, end - at);
    const std::string normal = normalize_run(run, compose, compatibility);
    if (normal == run) continue;
    // A template's last character stays the template's when only the text after it changes.
    const size_t kept = normal.starts_with(run.substr(0, first.size)) ? first.size : 0;
    rewriter.replace({at + kept, end}, std::string_view(normal).substr(kept));
  }
  rewriter.commit();
}

using Replacement = std::optional<std::string>;

/// Replaces each character for which `replacement` gives a text. Printable ASCII is not asked
/// about.
void replace_chars(MarkedText& input, const auto& replacement) {
  const std::string_view all = input.text;
  Rewriter rewriter(input);
  for (size_t at = 0; at < all.size();) {
    if (all[at] >= ' ' && all[at] <= '~') {
      ++at;
      continue;
    }
    const Utf8Char next = first_char(all.substr(at));
    if (const Replacement text = replacement(next)) rewriter.replace({at, at + next.size}, *text);
    at += next.size;
  }
  rewriter.commit();
}

void lowercase_text(MarkedText& input) {
  input.text = lowercase(input.text);
  replace_chars(input, [](Utf8Char c) -> Replacement {
    // The one letter whose lower case is two characters.
    if (c.code == U'İ') return "i\u0307";
    // Capitals of Unicode 16 for letters that vocabularies have.
    if (c.code == 0xA7CB) return "\u0264";
    if (c.code == 0xA7DC) return "\u019B";
    const char32_t lower = utf8proc_tolower(static_cast<int32_t>(c.code));
    return lower == c.code ? Replacement() : to_utf8(lower);
  });
}

void normalize_for_bert(MarkedText& input, BertNormalization steps) {
  replace_chars(input, [&](Utf8Char c) -> Replacement {
    if (steps.clean_text && (c.code == kReplacementCharacter || is_control(c.code))) return "";
    if (steps.clean_text && is_whitespace(c.code)) return " ";
    if (steps.space_ideographs && is_cjk_ideograph(c.code)) return ' ' + to_utf8(c.code) + ' ';
    return std::nullopt;
  });
  if (steps.strip_accents) {
    normalize_unicode(input, false, false);
    replace_chars(input,
                  [](Utf8Char c) { return is_nonspacing_mark(c.code) ? "" : Replacement(); });
  }
  if (steps.lowercase) lowercase_text(input);
}

}  // namespace

Normalizer unicode_normalizer(bool compose, bool compatibility) {
  return [=](MarkedText& input) { normalize_unicode(input, compose, compatibility); };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](MarkedText& input) {
    if (input.text.empty()) return;
    Rewriter rewriter(input);
    rewriter.replace({0, 0}, prefix);
    rewriter.commit();
  };
}

Normalizer replace_normalizer(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](MarkedText& input) {
    Rewriter rewriter(input);
    pattern.for_each_match(input.text,
                           [&](ByteRange match) { rewriter.replace(match, replacement); });
    rewriter.commit();
  };
}

Normalizer strip_normalizer(bool left, bool right) {
  return [=](MarkedText& input) {
    const std::string_view text = input.text;
    const size_t begin = left ? leading_bytes(text, is_whitespace) : 0;
    const size_t cut = right ? trailing_bytes(text.substr(begin), is_whitespace) : 0;
    input = input.slice({begin, text.size() - cut});
  };
}

Normalizer lowercase_normalizer() {
  return lowercase_text;
}

Normalizer bert_normalizer(BertNormalization steps) {
  return [=](MarkedText& input) { normalize_for_bert(input, steps); };
}

void repair_utf8(MarkedText& input) {
  replace_chars(
      input, [](Utf8Char c) { return c.status == Utf8Status::valid ? Replacement() : "\uFFFD"; });
}

}  // namespace tokenmill::bpe
