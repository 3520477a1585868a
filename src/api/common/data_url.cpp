#include "api/common/data_url.h"

#include <charconv>
#include <cstdint>

#include "base/base64.h"
#include "base/strings.h"

namespace tokenmill {
namespace {

std::string without_percent_escapes(std::string_view text) {
  std::string bytes;
  bytes.reserve(text.size());
  while (!text.empty()) {
    uint8_t byte = 0;
    const char* start = text.data();
    const bool is_escape = text[0] == '%' && text.size() >= 3 &&
                           std::from_chars(start + 1, start + 3, byte, 16).ptr == start + 3;
    bytes += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return bytes;
}

}  // namespace

bool is_data_url(std::string_view url) {
  return lowercase(trimmed(url).substr(0, 5)) == "data:";
}

std::optional<std::string> decode_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (!is_data_url(url) || comma == std::string_view::npos) return std::nullopt;
  const std::string_view data = url.substr(comma + 1);
  const bool is_base64 = lowercase(trimmed(url.substr(0, comma))).ends_with("base64");
  if (!is_base64) return without_percent_escapes(data);
  if (data.find('%') == std::string_view::npos) return decode_base64(data);
  return decode_base64(without_percent_escapes(data));
}

}  // namespace tokenmill
