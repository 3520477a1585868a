#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace tokenmill::grammar {

/// A JSON value as far as it has been read, spelled so that equal values are equal texts: without
/// blanks, escapes, or zeros at the end of a fraction. It only ever grows.
class ElementText {
 public:
  /// A quote, or any byte outside strings.
  void add(char byte);
  /// Decoded already.
  void add_to_string(std::string_view bytes) { text_ += bytes; }

  size_t size() const { return text_.size(); }
  std::string_view from(size_t start) const { return std::string_view(text_).substr(start); }

  /// For a whole array or object. It is the same in any order of members, and starts no value.
  static std::string digest(std::string_view text);

  auto operator<=>(const ElementText&) const = default;

 private:
  std::string text_;
  std::string held_back_;  ///< A point and zeros, which count only if another digit follows.
  bool in_fraction_ = false;
};

}  // namespace tokenmill::grammar
