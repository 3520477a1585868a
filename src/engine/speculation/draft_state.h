#pragma once

#include <bitset>
#include <cstdint>

#include "engine/sampler.h"
#include "engine/speculation/features.h"
#include "scheduler/sequence.h"

namespace tokenmill {

/// What speculation remembers about one sequence.
struct DraftState {
  /// Stands for the tenant and the cache salt. It is part of every key of the shared tables.
  uint64_t scope = 0;

  // The DraftScorer.
  Features own_weights{};   ///< Added to the scope's.
  std::bitset<16384> seen;  ///< The first `seen_count` tokens, by their ids' low bits.
  int seen_count = 0;

  // Suffix matching.
  int copy_source = -1;  ///< The position after the last token that a long match predicted.
  int copy_end = 0;      ///< The length of the sequence at that time.

  // Recycling.
  Favourites last_position{};
  Favourites overdue{};
  Favourites foreseen{};

  // The draft model.
  Sequence shadow;  ///< The tokens it was last given, in blocks of its own.
  int written = 0;  ///< The shadow's positions that have keys and values, verified or not.
};

}  // namespace tokenmill
