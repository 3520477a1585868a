#pragma once

#include <array>
#include <cstdint>

#include "base/arena.h"
#include "engine/speculation/candidates.h"

namespace tokenmill {

/// Guesses from the target's own favourites, which every row yields for free, a rejected one too.
/// A table keeps them by the last few tokens, for when those come again in the same scope. And
/// each sequence keeps its recent ones, since a word that the model had in mind tends to come soon.
/// Only construction allocates.
class RecyclingDrafter {
 public:
  RecyclingDrafter();

  void propose(std::span<const DraftQuery> queries);
  void observe(Job& job);

 private:
  struct Entry {
    uint64_t key;
    uint32_t writer;  ///< The sequence that last added to it.
    float evidence;   ///< How many rows it averages.
    std::array<Guess, 8> successors;
  };

  /// The place of a key; it may hold another.
  Entry& entry_for(int order, uint64_t key) const;
  void vote_from_table(const DraftQuery& query) const;
  void remember(const Job& job, int row, float weight);

  Arena arena_;
  Entry* entries_;
};

}  // namespace tokenmill
