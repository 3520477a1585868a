#include "text/utf8.h"

namespace tokenmill {

Utf8Char first_non_ascii_char(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xC2 || lead > 0xF4) return {kReplacementCharacter, 1, Utf8Status::invalid};

  size_t size = 2;
  if (lead >= 0xE0) size = lead >= 0xF0 ? 4 : 3;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;

  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {kReplacementCharacter, i, Utf8Status::incomplete};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {kReplacementCharacter, i, Utf8Status::invalid};
    code = (code << 6U) | (byte & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {code, size, Utf8Status::valid};
}

Utf8Char last_char(std::string_view text) {
  size_t size = 1;
  while (size < 4 && size < text.size() && is_utf8_continuation(text[text.size() - size])) ++size;
  const Utf8Char found = first_char(text.substr(text.size() - size));
  return found.size == size ? found : Utf8Char{kReplacementCharacter, 1, Utf8Status::invalid};
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) code = kReplacementCharacter;
  unsigned trailing = 1;
  if (code >= 0x800) trailing = code >= 0x10000 ? 3 : 2;
  text += static_cast<char>((0xFF80U >> trailing) | (code >> (6 * trailing)));
  while (trailing-- > 0) text += static_cast<char>(0x80U | ((code >> (6 * trailing)) & 0x3FU));
}

std::string to_utf8(char32_t code) {
  std::string bytes;
  append_utf8(bytes, code);
  return bytes;
}

bool is_valid_utf8(std::string_view text) {
  while (!text.empty()) {
    if (take_char(text).status != Utf8Status::valid) return false;
  }
  return true;
}

std::string to_valid_utf8(std::string_view text) {
  std::string valid;
  valid.reserve(text.size());
  while (!text.empty()) append_utf8(valid, take_char(text).code);
  return valid;
}

}  // namespace tokenmill
