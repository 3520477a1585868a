#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/grammar/budget.h"
#include "text/grammar/char_set.h"

namespace tokenmill::grammar {

/// How often something may come.
struct Count {
  static constexpr int64_t kUnlimited = -1;

  int64_t least = 0;
  int64_t most = kUnlimited;

  bool contains(int64_t count) const {
    return count >= least && (most == kUnlimited || count <= most);
  }
};

/// Reads the notation that regular expressions and EBNF share. Failures are UsageErrors.
class Scanner {
 public:
  static constexpr int kMaxNesting = 64;

  /// `what` names the text in messages.
  Scanner(std::string_view text, std::string_view what, Budget& budget)
      : rest(text), size_(text.size()), what_(what), budget_(budget) {}

  [[noreturn]] void refuse(std::string_view complaint) const;

  bool take(std::string_view expected);
  char32_t take_character();

  /// One character, which may be escaped, or a class such as `\d`.
  CharSet take_set();

  /// After a `[`.
  CharSet take_class();

  /// `*`, `+`, `?` or counts in braces, if one comes next.
  std::optional<Count> take_count();

  std::string_view rest;
  bool ignores_case = false;

 private:
  char32_t take_hex(size_t digits);
  char32_t take_code_unit();
  CharSet take_category();
  CharSet take_exact_set();
  CharSet in_wanted_cases(const CharSet& set, bool widely);
  CharSet take_class_member();
  std::optional<int64_t> take_number();

  size_t size_;
  std::string_view what_;
  Budget& budget_;
};

}  // namespace tokenmill::grammar
