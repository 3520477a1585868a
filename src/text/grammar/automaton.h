#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/network.h"

namespace tokenmill::grammar {

/// Where a text stands in a grammar.
using State = int32_t;
inline constexpr State kNoMatch = 0;

/// Runs a Network as a deterministic automaton that is built as it is needed, so that a byte
/// usually costs one look-up. A state is a set of Earley items. An item's origin is not a position
/// but the set of callers that wait there, and equal sets are one, so the same place in the same
/// nesting is the same state however it was reached. One thread at a time may use it.
class Automaton {
 public:
  /// `network` must outlive it.
  explicit Automaton(const Network& network);

  /// The methods below draw on it, and throw TooComplex past it or Interrupted past its slice. It
  /// starts empty.
  Budget& budget() { return budget_; }

  State start();
  bool knows_start() const { return start_ != kUnknown; }

  State next(State state, uint8_t byte) {
    const State known = moves_[static_cast<size_t>(state) * classes_ + network_.class_of(byte)];
    return known != kUnknown ? known : work_out(state, byte);
  }

  State next(State state, std::string_view bytes) {
    for (size_t i = 0; i < bytes.size() && state != kNoMatch; ++i) state = next(state, bytes[i]);
    return state;
  }

  bool is_complete(State state) const;

  /// The one byte that may follow, or -1 if there is a choice or none.
  int only_byte(State state);

  /// Whether `bracket` would open a map or a set there.
  bool opens_distinct(State state, char bracket);

  /// Replaces states of another automaton of the same network with their equals in this one.
  void adopt(const Automaton& other, std::span<State* const> states);

  const Network& network() const { return network_; }
  size_t bytes() const;

 private:
  static constexpr State kUnknown = -1;
  /// As an origin: the set of callers that is being made, or that holds the item.
  static constexpr int32_t kHere = -1;

  struct Item {
    Node rule;  ///< In a set of callers, the start of the rule that is awaited; otherwise 0.
    Node node;
    int32_t origin;

    auto operator<=>(const Item&) const = default;
  };

  /// Gives equal sets of items the same number. The empty one is 0.
  class Sets {
   public:
    Sets();

    /// Sorts `items`, and drops repeats.
    int32_t number(std::vector<Item>& items);
    std::span<const Item> operator[](int32_t set) const {
      return std::span(items_).subspan(offsets_[set], offsets_[set + 1] - offsets_[set]);
    }
    size_t size() const { return offsets_.size() - 1; }
    size_t bytes() const { return items_.capacity() * sizeof(Item) + size() * 64; }

   private:
    std::vector<Item> items_;
    std::vector<size_t> offsets_ = {0};
    std::unordered_multimap<size_t, int32_t> by_hash_;
  };

  State work_out(State state, uint8_t byte);
  void restart();
  void reach(Node node, int32_t origin);
  void follow(Item item);
  State close();

  const Network& network_;
  size_t classes_;
  Budget budget_{0};
  State start_ = kUnknown;
  Sets states_;
  Sets origins_;
  std::vector<State> moves_;  ///< By state and class of byte.

  // The state in the making.
  std::unordered_set<uint64_t> reached_;
  std::vector<Item> pending_;
  std::vector<Item> readers_;
  std::vector<Item> callers_;
};

}  // namespace tokenmill::grammar
