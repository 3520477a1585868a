#include "text/grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

namespace tokenmill::grammar {
namespace {

constexpr CharRange kSurrogates = {0xD800, 0xDFFF};

using Categories = std::map<std::string_view, std::vector<CharRange>>;

Categories scan_categories() {
  Categories categories;
  const auto name_of = [](char32_t code) {
    return utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
  };
  char32_t first = 0;
  for (char32_t code = 1; code <= kLastCharacter + 1; ++code) {
    if (code <= kLastCharacter && name_of(code) == name_of(first)) continue;
    categories[name_of(first)].push_back({first, code - 1});
    first = code;
  }
  return categories;
}

/// Each letter with each of its other cases, in ascending order.
std::vector<std::pair<char32_t, char32_t>> scan_cases() {
  constexpr utf8proc_int32_t kLastCased = 0x1FFFF;
  std::map<char32_t, std::vector<char32_t>> by_lower;
  for (utf8proc_int32_t code = 0; code <= kLastCased; ++code) {
    const utf8proc_int32_t lower = utf8proc_tolower(utf8proc_toupper(code));
    if (lower != code) by_lower[lower].push_back(code);
  }
  std::vector<std::pair<char32_t, char32_t>> pairs;
  for (auto& [lower, cases] : by_lower) {
    cases.push_back(lower);
    for (const char32_t one : cases) {
      for (const char32_t other : cases) {
        if (one != other) pairs.emplace_back(one, other);
      }
    }
  }
  std::ranges::sort(pairs);
  return pairs;
}

}  // namespace

CharSet::CharSet(std::vector<CharRange> ranges) {
  std::sort(ranges.begin(), ranges.end());
  std::vector<CharRange> merged;
  for (const CharRange& range : ranges) {
    if (!merged.empty() && range.first <= merged.back().last + 1) {
      merged.back().last = std::max(merged.back().last, range.last);
    } else {
      merged.push_back(range);
    }
  }
  for (const auto [first, last] : merged) {
    if (first < kSurrogates.first) {
      ranges_.push_back({first, std::min<char32_t>(last, kSurrogates.first - 1)});
    }
    if (last > kSurrogates.last) {
      ranges_.push_back({std::max<char32_t>(first, kSurrogates.last + 1), last});
    }
  }
}

std::optional<CharSet> CharSet::category(std::string_view name) {
  constexpr auto kLongNames =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"Letter", "L"},
                                                                    {"Uppercase_Letter", "Lu"},
                                                                    {"Lowercase_Letter", "Ll"},
                                                                    {"Mark", "M"},
                                                                    {"Number", "N"},
                                                                    {"Decimal_Number", "Nd"},
                                                                    {"Punctuation", "P"},
                                                                    {"Symbol", "S"},
                                                                    {"Separator", "Z"},
                                                                    {"Other", "C"}});
  for (const auto& [long_name, short_name] : kLongNames) {
    if (name == long_name) name = short_name;
  }
  static const Categories kCategories = scan_categories();
  std::vector<CharRange> found;
  for (const auto& [category, ranges] : kCategories) {
    if (category.starts_with(name)) found.insert(found.end(), ranges.begin(), ranges.end());
  }
  if (name.empty() || found.empty()) return std::nullopt;
  return CharSet(std::move(found));
}

bool CharSet::contains(char32_t character) const {
  const auto found = std::ranges::lower_bound(ranges_, character, {}, &CharRange::last);
  return found != ranges_.end() && found->first <= character;
}

CharSet CharSet::in_any_case(bool widely) const {
  static const auto kCases = scan_cases();
  std::vector<CharRange> all = ranges_;
  for (const CharRange& range : ranges_) {
    for (auto pair = std::ranges::lower_bound(kCases, std::pair(range.first, char32_t{0}));
         pair != kCases.end() && pair->first <= range.last; ++pair) {
      const auto [letter, other] = *pair;
      if (other >= range.first && other <= range.last) continue;
      if (letter < 0x80 ? widely || other < 0x80 : other >= 0x80) all.push_back({other, other});
    }
  }
  return CharSet(std::move(all));
}

CharSet CharSet::operator~() const {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const auto [first, last] : ranges_) {
    if (next < first) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  if (next <= kLastCharacter) gaps.push_back({next, kLastCharacter});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<CharRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

}  // namespace tokenmill::grammar
