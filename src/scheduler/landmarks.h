#pragma once

#include <limits>

namespace tokenmill {

/// The fewest positions that a checkpoint must save over the one before it.
inline constexpr int kLeastCheckpointGain = 32;

/// The checkpoints that a default pool allows for each sequence: at a fork, a few in its prompt,
/// and its last.
inline constexpr int kUsualCheckpoints = 6;

inline constexpr int kNoCheckpoint = std::numeric_limits<int>::max();

/// The positions of a sequence from which later requests are likely to go on. To do so they need
/// the windows before the position and a checkpoint of the recurrent state at it, and neither can
/// be kept for every position. All but `prompt` are block boundaries, or 0 for none.
struct Landmarks {
  int prompt = 0;   ///< Its length.
  int resumed = 0;  ///< Where the cache let it start.
  int fork = 0;     ///< Where it parts from another sequence, as at the end of a system prompt.
  int anchor = 0;   ///< Its last checkpoint that stays, or `resumed` if that is later.
  int rolling = 0;  ///< Its latest checkpoint in the output, which the next mostly replaces.

  /// Keeps the furthest fork ahead of `computed`, until the sequence has passed one.
  void note_fork(int position, int computed);

  /// The first position after `folded` that deserves a checkpoint, or kNoCheckpoint.
  int next_checkpoint(int folded, int known) const;

  /// Moves `rolling` on to `position`. The checkpoint that it leaves stays if it becomes `anchor`.
  void roll_to(int position);

  /// Whether a checkpoint at `position` is more than a long shot.
  bool includes(int position) const;

  /// The same for block `index` of a group with this window.
  bool needs_block(int window, int index) const;
};

/// Whether block `index` of a group is needed to go on from `position` or shortly before it.
bool is_needed_near(int position, int window, int index);

}  // namespace tokenmill
