#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/speech/speech_tokens.h"

namespace tokenmill {

/// A run of a window's output, and its frames.
struct SegmentSpan {
  int first_token = 0;
  int end_token = 0;
  int start_frame = 0;
  int end_frame = kWindowFrames;

  bool operator==(const SegmentSpan&) const = default;
};

struct WindowSegments {
  std::vector<SegmentSpan> finished;
  /// A segment that the window's end cut short. The next window starts where the others end.
  std::optional<SegmentSpan> unfinished;
};

/// Cuts an output with timestamps wherever two of them meet. Of one that is not `whole`, it gives
/// only the segments whose text and times no further token can change.
WindowSegments split_segments(std::span<const TokenId> output, bool whole,
                              const SpeechTokens& special);

}  // namespace tokenmill
