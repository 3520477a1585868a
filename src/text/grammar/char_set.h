#pragma once

#include <compare>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

namespace tokenmill::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

struct CharRange {
  char32_t first;
  char32_t last;

  auto operator<=>(const CharRange&) const = default;
};

/// A set of Unicode characters. It never holds a surrogate.
class CharSet {
 public:
  CharSet() = default;
  explicit CharSet(std::vector<CharRange> ranges);
  CharSet(std::initializer_list<CharRange> ranges) : CharSet(std::vector(ranges)) {}

  static CharSet of(char32_t character) { return {CharRange{character, character}}; }
  static CharSet all() { return {CharRange{0, kLastCharacter}}; }

  /// A general category by its short or long name, such as `Lu` or `Letter`.
  static std::optional<CharSet> category(std::string_view name);

  /// Ascending, and no two touch.
  const std::vector<CharRange>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const;

  /// With the other cases of its letters. Dialects differ on whether an ASCII letter has any beyond
  /// ASCII, as `k` has the Kelvin sign; `widely` says that it has.
  CharSet in_any_case(bool widely) const;

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<CharRange> ranges_;
};

}  // namespace tokenmill::grammar
