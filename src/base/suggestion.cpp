#include "base/suggestion.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/strings.h"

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

const std::string* nearest_name(std::string_view wrong,
                                const std::vector<std::string>& candidates) {
  std::string name = lowercase(wrong);
  std::ranges::replace(name, '_', '-');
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
