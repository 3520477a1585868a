#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "text/utf8.h"

/// Characters as Python's `str` classifies and converts them.
namespace tokenmill::jinja::unicode {

/// The character that starts at `offset`.
inline Utf8Char at(std::string_view text, size_t offset) {
  return first_char(text.substr(offset));
}

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_alpha(char32_t code);
bool is_decimal(char32_t code);
bool is_digit(char32_t code);
bool is_numeric(char32_t code);
bool is_alnum(char32_t code);
bool is_word(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);
bool is_printable(char32_t code);

enum class Case : uint8_t { kLower, kUpper, kTitle, kFolded };

/// May be several characters: the upper case of "ß" is "SS".
std::string convert(char32_t code, Case target);

}  // namespace tokenmill::jinja::unicode
