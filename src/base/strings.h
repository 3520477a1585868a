#pragma once

#include <string>
#include <string_view>

namespace tokenmill {

inline constexpr std::string_view kBlankBytes = " \t\r\n";

inline std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlankBytes);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlankBytes) + 1 - first);
}

/// Of ASCII letters alone, whatever the locale.
inline std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

}  // namespace tokenmill
