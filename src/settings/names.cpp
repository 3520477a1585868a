#include "settings/names.h"

#include <algorithm>
#include <cctype>

namespace tokenmill {

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    items.emplace_back(trimmed(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return items;
}

std::string canonical_name(std::string_view name) {
  std::string result = lowercase(name);
  std::replace(result.begin(), result.end(), '_', '-');
  return result;
}

std::string variable_name(std::string_view name) {
  std::string result = "TOKENMILL_";
  for (const char c : name) result += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return result;
}

std::string_view leading_name(std::string_view text) {
  constexpr size_t kLongestName = 64;
  return text.substr(0, std::min(text.find_first_of("=: \t\r\n"), kLongestName));
}

}  // namespace tokenmill
