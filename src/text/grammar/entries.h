#pragma once

#include <compare>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/element_text.h"

namespace tokenmill::grammar {

/// The names in the JSON objects that a text has open, and the elements in its open sets, which are
/// arrays with `uniqueItems`. No grammar can say that they differ, so they are followed beside it,
/// from the bracket of a map or a set to its end. The text there must be JSON.
class Entries {
 public:
  enum class Phase : uint8_t { outside, between, before_name, in_name, in_value };

  /// How many brackets are open around it, and a decoded name or an ElementText.
  using Entry = std::pair<size_t, std::string>;

  struct OpenSet {
    size_t depth;
    size_t start;  ///< Of its last element, in the cursor's `element`.

    auto operator<=>(const OpenSet&) const = default;
  };

  /// Where the text would stand after some more bytes. Of finished entries it holds only theirs.
  struct Cursor {
    Phase phase = Phase::outside;
    uint8_t escape = 0;  ///< The bytes of an unfinished escape.
    char32_t unit = 0;   ///< The digits of its \u so far.
    char32_t high_surrogate = 0;
    size_t kept = 0;     ///< The committed brackets that are still open.
    std::string opened;  ///< Those after them.
    std::string name;    ///< As far as it has come.
    std::vector<Entry> added;
    std::vector<OpenSet> sets;
    ElementText element;  ///< Of the outermost set.

    auto operator<=>(const Cursor&) const = default;

    size_t depth() const { return kept + opened.size(); }
    bool in_string() const { return phase == Phase::in_name || phase == Phase::in_value; }
    bool between_elements() const { return !sets.empty() && sets.back().depth == depth(); }
    /// About how many it takes to copy it, and to compare it with the entries.
    size_t bytes() const;
  };

  /// False if the byte ends an entry that is there already, which leaves the cursor useless. While
  /// it is outside, it must be given only the bracket of a map or a set.
  bool read(Cursor& cursor, char byte, bool opens_set) const;

  /// Whether an entry is due or has begun that could still become one that is there already.
  bool may_repeat(const Cursor& cursor) const;

  /// Moves on to the cursor, which invalidates every other.
  void commit(Cursor& cursor);

 private:
  bool add(Cursor& cursor, std::string text) const;
  bool starts_entry(const Cursor& cursor, size_t depth, std::string_view text) const;
  bool read_structure(Cursor& cursor, char byte, bool opens_set) const;
  void follow_brackets(Cursor& cursor, char byte) const;

  std::string brackets_;
  std::set<Entry> entries_;
};

}  // namespace tokenmill::grammar
