#include "scheduler/landmarks.h"

#include <algorithm>

#include "base/cache_needs.h"

namespace tokenmill {
namespace {

/// A chat's next turn may differ from this prompt in so many of its last tokens: templates open the
/// answer with a reasoning block that they leave out afterwards.
constexpr int kRewrittenTail = 16;

int boundary_before(int position) {
  return std::max(0, position) / kBlockTokens * kBlockTokens;
}

}  // namespace

void Landmarks::note_fork(int position, int computed) {
  const int boundary = boundary_before(position);
  if (boundary <= computed || boundary - anchor < kLeastCheckpointGain) return;
  if (fork == 0 || fork > computed) fork = std::max(fork, boundary);
}

int Landmarks::next_checkpoint(int folded, int known) const {
  int next = kNoCheckpoint;
  const auto consider = [&](int position, int least_gain) {
    if (position > folded && position - anchor >= least_gain) next = std::min(next, position);
  };
  consider(fork, kLeastCheckpointGain);
  consider(boundary_before(prompt - kRewrittenTail), kLeastCheckpointGain);
  // Nobody knows yet where a shared opening ends. With these, the first request to part from this
  // one computes a bounded multiple of what differs.
  for (const int distance : {128, 512, 2048, 8192}) {
    const int position = boundary_before(prompt - distance);
    if (position > fork) consider(position, distance / 2);
  }
  if (boundary_before(known) >= prompt) consider(boundary_before(known), kLeastCheckpointGain);
  return next;
}

// The next turn may part from an answer anywhere: clients cut it short, templates trim it, and its
// text may be tokenized in another way. It then loses about a tenth of what it shares, at most.
void Landmarks::roll_to(int position) {
  const int longest_gap = std::max(128, anchor / 10);
  if (position - anchor > longest_gap) anchor = std::max(anchor, rolling);
  rolling = position;
}

bool Landmarks::includes(int position) const {
  return position == resumed || position == fork || position == rolling ||
         position == boundary_before(prompt - kRewrittenTail);
}

bool Landmarks::needs_block(int window, int index) const {
  return is_needed_near(prompt, window, index) || is_needed_near(resumed, window, index) ||
         is_needed_near(fork, window, index);
}

bool is_needed_near(int position, int window, int index) {
  return index < position / kBlockTokens &&
         index >= first_block_seen(window, boundary_before(position - kRewrittenTail));
}

}  // namespace tokenmill
