#include "settings/names.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace tokenmill {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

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

const std::string* nearest_name(std::string_view wrong,
                                const std::vector<std::string>& candidates) {
  const std::string name = canonical_name(wrong);
  const std::string_view stem = std::string_view(name).substr(name.starts_with("--") ? 2 : 0);
  const size_t near = std::max<size_t>(2, stem.size() / 3);
  const std::string* best = nullptr;
  size_t best_distance = near + 1;
  for (const std::string& candidate : candidates) {
    size_t distance = edit_distance(name, candidate);
    // An abbreviation is near, however much it leaves out.
    if (stem.size() >= 4 && candidate.find(stem) != std::string::npos) {
      distance = std::min(distance, near);
    }
    if (distance < best_distance) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best;
}

std::string suggestion(std::string_view wrong, const std::vector<std::string>& candidates) {
  const std::string* best = nearest_name(wrong, candidates);
  return best == nullptr ? "" : "; did you mean '" + *best + "'?";
}

}  // namespace tokenmill
