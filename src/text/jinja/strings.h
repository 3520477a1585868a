#pragma once

#include <string_view>

#include "text/jinja/unicode.h"
#include "text/jinja/value.h"

// Python's string algorithms. Every byte of a result keeps the origin of the byte it came from.
namespace tokenmill::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

enum class Side : uint8_t { kLeft, kRight, kBoth };

// These take and give byte offsets.
size_t find(const Text& text, const Text& needle, size_t from = 0);
size_t find_from(Side side, const Text& text, const Text& needle);

/// Removes white space, or with a string for `characters`, any of those.
Text strip(const Text& text, Side side, const Value& characters = None{});
/// At white space if `separator` is None. A negative `limit` is no limit.
List split(const Text& text, const Value& separator, int64_t limit, Side from);
List split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, const Text& old, const Text& replacement, int64_t limit);
Text join(const Text& separator, std::span<const Value> texts);
/// Adds `fill` on the given side until the text has `width` characters.
Text pad(const Text& text, int64_t width, Side side, const Text& fill);

Text change_case(const Text& text, unicode::Case target);
Text capitalize(const Text& text);
/// Writes `initial` case after each character that `ends_word`, and lower case elsewhere.
Text capitalize_words(const Text& text, unicode::Case initial, bool (*ends_word)(char32_t));
/// True if the text has letters with case, and all of them pass `test`.
bool has_only_case(const Text& text, bool (*test)(char32_t));

/// Leaves Markup as it is.
Text escape_html(const Text& text);

/// Calls `visit(code, offset, size)` for each character.
template <typename Visit>
void for_each_character(const Text& text, Visit visit) {
  Arena::spend(text.size() / 2);
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, size, status] = unicode::at(text.view(), offset);
    visit(code, offset, size);
    offset += size;
  }
}

/// Copies `text`, putting `substitute(code, offset)` for each character where that is not empty.
template <typename Substitute>
void write_substituted(TextBuilder& out, const Text& text, Substitute substitute) {
  size_t copied = 0;
  for_each_character(text, [&](char32_t code, size_t offset, size_t size) {
    const std::string other = substitute(code, offset);
    if (other.empty()) return;
    out << text.slice(copied, offset) << Text::borrow(other, text.origin_at(offset));
    copied = offset + size;
  });
  out << text.slice(copied);
}

template <typename Substitute>
Text substituted(const Text& text, Substitute substitute) {
  TextBuilder& out = TextBuilder::create();
  write_substituted(out, text, substitute);
  return out.text().as_markup(text.is_markup());
}

}  // namespace tokenmill::jinja
