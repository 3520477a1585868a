#include "base/base64.h"

#include <array>
#include <cstdint>

#include "base/strings.h"

namespace tokenmill {
namespace {

constexpr uint8_t kNotBase64 = 0xFF;

constexpr auto kBase64Values = [] {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<uint8_t, 256> values{};
  values.fill(kNotBase64);
  for (size_t value = 0; value < kDigits.size(); ++value) values[kDigits[value]] = value;
  values['-'] = values['+'];
  values['_'] = values['/'];
  return values;
}();

}  // namespace

std::optional<std::string> decode_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string bytes(text.size() * 3 / 4, '\0');
  char* out = bytes.data();
  unsigned bits = 0;
  int count = 0;
  for (const char digit : text) {
    const uint8_t value = kBase64Values[static_cast<uint8_t>(digit)];
    if (value == kNotBase64) {
      if (kBlankBytes.find(digit) == std::string_view::npos) return std::nullopt;
      continue;
    }
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    *out++ = static_cast<char>(bits >> count & 0xFF);
  }
  if (count == 6) return std::nullopt;  // One digit alone is no byte.
  bytes.resize(out - bytes.data());
  return bytes;
}

}  // namespace tokenmill
