#include "base/duration.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/strings.h"

namespace tokenmill {

std::optional<double> parse_duration(std::string_view text) {
  using Unit = std::pair<std::string_view, double>;
  constexpr auto kUnits = std::to_array<Unit>({{"ns", 1e-9},
                                               {"us", 1e-6},
                                               {"\u00b5s", 1e-6},
                                               {"\u03bcs", 1e-6},
                                               {"ms", 1e-3},
                                               {"s", 1},
                                               {"m", 60},
                                               {"h", 3600}});
  constexpr std::string_view kDigits = "0123456789.";
  const auto take = [&text](size_t size) {
    const std::string_view part = text.substr(0, size);
    text.remove_prefix(part.size());
    return part;
  };
  text = trimmed(text);
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) take(1);
  const bool is_bare = text.find_first_not_of(kDigits) == std::string_view::npos;
  double seconds = 0;
  do {
    const std::string_view digits = take(text.find_first_not_of(kDigits));
    const std::string_view name = is_bare ? "s" : take(text.find_first_of(kDigits));
    const auto unit = std::ranges::find(kUnits, name, &Unit::first);
    double count = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
    if (error != std::errc() || end != digits.data() + digits.size() || unit == kUnits.end())
      return std::nullopt;
    seconds += count * unit->second;
  } while (!text.empty());
  return sign * seconds;
}

}  // namespace tokenmill
