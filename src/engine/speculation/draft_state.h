#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <vector>

#include "engine/draft_counts.h"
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

  // The draft model or head.
  Sequence shadow;  ///< The tokens it was last given, in blocks of its own.
  int written = 0;  ///< The shadow's positions that have keys and values, verified or not.
  std::vector<uint8_t> vocabulary_runs;           ///< As DraftVocabulary has chosen them.
  std::vector<float> head_output;                 ///< For the last of those positions.
  std::array<Favourites, kMaxDraftTokens> block;  ///< From a head that guesses a draft in one pass.
  int guessed_block = 0;                          ///< Its length in this step.

  float branch_chance = 0;  ///< Of the best second guess so far in this step.
};

}  // namespace tokenmill
