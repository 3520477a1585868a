#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace tokenmill::grammar {

/// The names in the JSON objects that a text has open. No grammar can say that they differ, so they
/// are followed beside it, from the brace of a map to its end. The text there must be JSON.
class MemberNames {
 public:
  enum class Phase : uint8_t { outside, between, before_name, in_name, in_value };

  /// How many brackets are open around a member, and its name with the escapes decoded.
  using Name = std::pair<size_t, std::string>;

  /// Where the text would stand after some more bytes. It holds only what they change.
  struct Cursor {
    Phase phase = Phase::outside;
    uint8_t escape = 0;  ///< The bytes of an unfinished escape.
    char32_t unit = 0;   ///< The digits of its \u so far.
    char32_t high_surrogate = 0;
    size_t kept = 0;     ///< The committed brackets that are still open.
    std::string opened;  ///< Those after them.
    std::string name;    ///< As far as it has come.
    std::vector<Name> added;

    size_t depth() const { return kept + opened.size(); }
  };

  /// False if the byte ends a name that its object has already. While the cursor is outside, it
  /// must be given only the brace of a map.
  bool read(Cursor& cursor, char byte) const;

  /// Whether a name is due or has begun that could still become one that its object has.
  bool may_repeat(const Cursor& cursor) const;

  /// Moves on to the cursor, which invalidates every other.
  void commit(Cursor& cursor);

 private:
  void read_structure(Cursor& cursor, char byte) const;

  std::string brackets_;
  std::set<Name> names_;
};

}  // namespace tokenmill::grammar
