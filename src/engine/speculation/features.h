#pragma once

#include <array>

namespace tokenmill {

/// What can speak for a token being the next: indices into Features. Most values lie in [0, 1].
namespace feature {

inline constexpr int kLengthClasses = 7;
inline constexpr int kRecycledOrders = 4;
inline constexpr int kEvidenceClasses = 3;

/// About the places where it followed the text's ending, counted from kOwnText or kStoredText.
/// First comes a feature for each class of length, of which that of the longest match is set.
enum Match : int {
  kShare = kLengthClasses,  ///< Its share of all matches, the longer ones counting for more.
  kRepeats,                 ///< How many more matches it follows.
  kBest,                    ///< It follows the latest of the longest.
  kOutput,                  ///< Its longest match was generated, not part of a prompt.
  kMatchFeatures,
};

enum Index : int {
  // From the DraftScorer, for every candidate.
  kNamed,        ///< Always 1.
  kNoise,        ///< How much the target's random draw will favour it.
  kSeen,         ///< The sequence holds it somewhere.
  kRepeatsLast,  ///< The sequence ends in it.
  kCommon,
  kCommonAfterCommon,

  // From suffix matching.
  kOwnText,
  kStoredText = kOwnText + int{kMatchFeatures},
  kNearCopy = kStoredText + int{kMatchFeatures},  ///< Its match is where copying last left off.
  kResumesCopy,  ///< It comes just after that place, whether or not the text's ending matches.

  // From recycling.
  kRecycled,  ///< One for each order of context and class of evidence.
  kRecycledHere = kRecycled + kRecycledOrders * kEvidenceClasses,  ///< By this sequence's rows.
  kRunnerUp,                 ///< It lost the last position, and may only have been early.
  kRareRunnerUpAfterCommon,  ///< As a noun loses to the article that it then follows.
  kCommonRunnerUpAfterCommon,
  kOverdue,   ///< It has been among the favourites lately, and has not come yet.
  kForeseen,  ///< The target predicted it after recent draft tokens that were rejected.

  // From the draft model.
  kModelChoice,
  kModelShare,
  kModelRootShare,
  kCount,
};

}  // namespace feature

using Features = std::array<float, feature::kCount>;

/// From 1 down towards 0. A BPE vocabulary lists its tokens roughly by falling frequency.
inline float commonness(int token) {
  constexpr float kHalfCommon = 800;
  return kHalfCommon / (kHalfCommon + static_cast<float>(token));
}

}  // namespace tokenmill
