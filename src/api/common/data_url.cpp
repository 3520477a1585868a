#include "api/common/data_url.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/base64.h"
#include "base/percent_encoding.h"
#include "base/strings.h"

namespace tokenmill {
namespace {

/// Of either alphabet, or of an escape in JSON or a URL.
bool is_base64_byte(char byte) {
  return (byte >= 'A' && byte <= 'Z') || (byte >= 'a' && byte <= 'z') ||
         (byte >= '0' && byte <= '9') ||
         std::string_view("+/-_=%\\").find(byte) != std::string::npos;
}

/// Whether a file's bytes would follow this part of a body. A user's text stays whole.
bool announces_file(std::string_view before) {
  if (before.ends_with("base64,")) return true;
  before = before.substr(0, before.find_last_not_of(" :\"") + 1);
  return before.ends_with("\"data");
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
  if (!is_base64) return percent_decoded(data);
  if (data.find('%') == std::string_view::npos) return decode_base64(data);
  return decode_base64(percent_decoded(data));
}

std::string abridge_base64(std::string_view text) {
  constexpr size_t kLongestKept = 1024;
  constexpr size_t kStartKept = 32;
  std::string abridged;
  while (!text.empty()) {
    const size_t run = std::ranges::find_if_not(text, is_base64_byte) - text.begin();
    if (run > kLongestKept && announces_file(abridged)) {
      abridged += fmt::format("{}...({} bytes)", text.substr(0, kStartKept), run);
      text.remove_prefix(run);
    } else {
      const std::string_view kept = text.substr(0, run + 1);
      abridged += kept;
      text.remove_prefix(kept.size());
    }
  }
  return abridged;
}

}  // namespace tokenmill
