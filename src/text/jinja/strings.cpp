#include "text/jinja/strings.h"

#include <cstring>

namespace tokenmill::jinja {
namespace {

/// How many bytes at one end of `text` are characters that pass `test`.
template <typename Test>
size_t run_size(const Text& text, Side side, Test test) {
  const size_t size =
      side == Side::kLeft ? leading_bytes(text.view(), test) : trailing_bytes(text.view(), test);
  Arena::spend(1 + size / 4);
  return size;
}

/// Removes `size` bytes from one end of `text` and returns them.
Text take(Text& text, Side side, size_t size) {
  const size_t cut = side == Side::kLeft ? size : text.size() - size;
  const Text head = text.slice(0, cut);
  const Text tail = text.slice(cut);
  text = side == Side::kLeft ? tail : head;
  return side == Side::kLeft ? head : tail;
}

Values split_at_spaces(Text rest, int64_t limit, Side from) {
  Values parts;
  while (true) {
    take(rest, from, run_size(rest, from, unicode::is_space));
    if (rest.empty()) return parts;
    const bool last = std::cmp_equal(parts.size(), limit);
    const auto in_word = [](char32_t code) { return !unicode::is_space(code); };
    parts.push_back(take(rest, from, last ? rest.size() : run_size(rest, from, in_word)));
  }
}

Values split_at(Text rest, const Text& separator, int64_t limit, Side from) {
  if (separator.empty()) fail<UsageError>("cannot split at an empty separator");
  Values parts;
  while (std::cmp_not_equal(parts.size(), limit)) {
    const size_t at = find_from(from, rest, separator);
    if (at == kNotFound) break;
    parts.push_back(
        take(rest, from, from == Side::kLeft ? at : rest.size() - at - separator.size()));
    take(rest, from, separator.size());
  }
  parts.push_back(rest);
  return parts;
}

/// The character at `offset` in another case; empty if that plainly changes nothing.
std::string in_case(const Text& text, size_t offset, char32_t code, unicode::Case target) {
  const bool lowering = target == unicode::Case::kLower || target == unicode::Case::kFolded;
  if (code < 0x80) {
    const bool changes = lowering ? code >= 'A' && code <= 'Z' : code >= 'a' && code <= 'z';
    return changes ? std::string(1, static_cast<char>(code ^ 0x20)) : std::string();
  }
  Arena::spend(2);
  if (code == U'Σ' && target == unicode::Case::kLower && offset > 0) {
    const size_t next = offset + 2;
    const bool ends_word =
        unicode::is_cased(last_char(text.view().substr(0, offset)).code) &&
        (next == text.size() || !unicode::is_cased(unicode::at(text.view(), next).code));
    if (ends_word) return "ς";
  }
  return unicode::convert(code, target);
}

}  // namespace

size_t find(const Text& text, const Text& needle, size_t from) {
  const std::string_view rest = text.view().substr(from);
  // Unlike string_view::find, memmem is linear in the worst case.
  const void* match = memmem(rest.data(), rest.size(), needle.view().data(), needle.size());
  const size_t skipped =
      match == nullptr ? rest.size() : static_cast<const char*>(match) - rest.data();
  Arena::spend_scan(skipped + needle.size());
  return match == nullptr ? kNotFound : from + skipped;
}

size_t find_from(Side side, const Text& text, const Text& needle) {
  if (side == Side::kLeft) return find(text, needle);
  if (needle.size() > text.size()) return kNotFound;
  for (size_t at = text.size() - needle.size() + 1; at-- > 0;) {
    Arena::spend_scan(needle.size());
    if (text.view().substr(at).starts_with(needle.view())) return at;
  }
  return kNotFound;
}

Text strip(const Text& text, Side side, const Value& characters) {
  const Text* set = characters.is<None>() ? nullptr : &characters.text();
  const auto is_stripped = [&](char32_t code) {
    if (set == nullptr) return unicode::is_space(code);
    return find(*set, Text::borrow(to_utf8(code))) != kNotFound;
  };
  Text rest = text;
  if (side != Side::kRight) take(rest, Side::kLeft, run_size(rest, Side::kLeft, is_stripped));
  if (side != Side::kLeft) take(rest, Side::kRight, run_size(rest, Side::kRight, is_stripped));
  return rest;
}

List split(const Text& text, const Value& separator, int64_t limit, Side from) {
  const Values parts = separator.is<None>() ? split_at_spaces(text, limit, from)
                                            : split_at(text, separator.text(), limit, from);
  if (from == Side::kRight) std::reverse(parts.begin(), parts.end());
  return as_list(parts);
}

List split_lines(const Text& text, bool keep_ends) {
  Values lines;
  const auto in_line = [](char32_t code) { return !unicode::is_line_break(code); };
  for (Text rest = text; !rest.empty();) {
    const size_t size = run_size(rest, Side::kLeft, in_line);
    size_t end = size;
    if (size < rest.size()) {
      end += rest.view().substr(size).starts_with("\r\n") ? 2 : unicode::at(rest.view(), size).size;
    }
    lines.push_back(take(rest, Side::kLeft, end).slice(0, keep_ends ? end : size));
  }
  return as_list(lines);
}

Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit) {
  size_t match = find(text, old);
  if (match == kNotFound) return text;
  TextBuilder& out = TextBuilder::create();
  size_t copied = 0;
  for (int64_t count = 0; match != kNotFound && count != limit; ++count) {
    out << text.slice(copied, match) << replacement;
    copied = match + old.size();
    if (copied == text.size()) break;
    // An empty string matches between characters.
    match = find(text, old, copied + (old.empty() ? unicode::at(text.view(), copied).size : 0));
  }
  return (out << text.slice(copied)).text();
}

Text join(const Text& separator, std::span<const Value> texts) {
  TextBuilder& out = TextBuilder::create();
  for (size_t i = 0; i < texts.size(); ++i) {
    if (i > 0) out << separator;
    out << texts[i].text();
  }
  return out.text();
}

Text pad(const Text& text, int64_t width, Side side, const Text& fill) {
  if (fill.length() != 1) fail<UsageError>("the fill must be one character");
  const auto length = static_cast<int64_t>(text.length());
  if (width <= length) return text;
  const int64_t missing = width - length;
  int64_t left = side == Side::kLeft ? missing : 0;
  if (side == Side::kBoth) left = missing / 2 + (missing & width & 1);
  TextBuilder& out = TextBuilder::create();
  out.repeat(fill, left);
  (out << text).repeat(fill, missing - left);
  return out.text();
}

Text change_case(const Text& text, unicode::Case target) {
  return substituted(
      text, [&](char32_t code, size_t offset) { return in_case(text, offset, code, target); });
}

Text capitalize(const Text& text) {
  return capitalize_words(text, unicode::Case::kTitle, [](char32_t) { return false; });
}

Text capitalize_words(const Text& text, unicode::Case initial, bool (*ends_word)(char32_t)) {
  bool starts_word = true;
  return substituted(text, [&](char32_t code, size_t offset) {
    const bool first = std::exchange(starts_word, ends_word(code));
    return in_case(text, offset, code, first ? initial : unicode::Case::kLower);
  });
}

bool has_only_case(const Text& text, bool (*test)(char32_t)) {
  size_t cased = 0;
  size_t passed = 0;
  for_each_character(text, [&](char32_t code, size_t, size_t) {
    if (unicode::is_cased(code)) ++cased;
    if (test(code)) ++passed;
  });
  return cased > 0 && passed == cased;
}

Text escape_html(const Text& text) {
  if (text.is_markup()) return text;
  const auto entity = [](char32_t code, size_t) -> std::string {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    if (code == '"') return "&#34;";
    return code == '\'' ? "&#39;" : "";
  };
  return substituted(text, entity).as_markup();
}

}  // namespace tokenmill::jinja
