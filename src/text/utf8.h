#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tokenmill {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

enum class Utf8Status : uint8_t {
  valid,
  invalid,
  incomplete,  ///< The text ends inside a character that more bytes could finish.
};

struct Utf8Char {
  char32_t code;  ///< U+FFFD unless valid.
  size_t size;    ///< At least 1. If not valid, the bytes that one U+FFFD stands for.
  Utf8Status status;
};

/// The part of first_char() that is not worth inlining.
Utf8Char first_non_ascii_char(std::string_view text);

/// The first character of `text`, which must not be empty.
inline Utf8Char first_char(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  return lead < 0x80 ? Utf8Char{lead, 1, Utf8Status::valid} : first_non_ascii_char(text);
}

/// The same, and removes it.
inline Utf8Char take_char(std::string_view& text) {
  const Utf8Char first = first_char(text);
  text.remove_prefix(first.size);
  return first;
}

/// The last character of `text`, which must not be empty.
Utf8Char last_char(std::string_view text);

/// How many bytes at the start of `text` are characters that pass `test`.
size_t leading_bytes(std::string_view text, const auto& test) {
  size_t size = 0;
  for (std::string_view rest = text; !rest.empty() && test(take_char(rest).code);) {
    size = text.size() - rest.size();
  }
  return size;
}

/// The same at its end.
size_t trailing_bytes(std::string_view text, const auto& test) {
  std::string_view rest = text;
  while (!rest.empty()) {
    const Utf8Char last = last_char(rest);
    if (!test(last.code)) break;
    rest.remove_suffix(last.size);
  }
  return text.size() - rest.size();
}

void append_utf8(std::string& text, char32_t code);
std::string to_utf8(char32_t code);

bool is_valid_utf8(std::string_view text);

/// `text` with U+FFFD for each ill-formed part, as Python's errors="replace" has it.
std::string to_valid_utf8(std::string_view text);

inline bool is_utf8_continuation(char byte) {
  return (static_cast<uint8_t>(byte) & 0xC0U) == 0x80U;
}

}  // namespace tokenmill
