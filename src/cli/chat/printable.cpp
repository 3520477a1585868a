#include "cli/chat/printable.h"

#include "text/utf8.h"

namespace tokenmill {

std::string printable_text(std::string_view text) {
  constexpr char32_t kControlPictures = 0x2400;
  std::string shown;
  while (!text.empty()) {
    const Utf8Char next = first_char(text);
    text.remove_prefix(next.size);
    char32_t code = next.code;
    if (code == '\r') continue;
    if (code < ' ' && code != '\n' && code != '\t') code += kControlPictures;
    if (code >= 0x7F && code < 0xA0) code = kReplacementCharacter;
    append_utf8(shown, code);
  }
  return shown;
}

}  // namespace tokenmill
