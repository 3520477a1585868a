#include "engine/speech/segments.h"

namespace tokenmill {

WindowSegments split_segments(std::span<const TokenId> output, bool whole,
                              const SpeechTokens& special) {
  const auto size = static_cast<int>(output.size());
  const auto is_timestamp = [&](int index) {
    return index >= 0 && special.is_timestamp(output[index]);
  };
  WindowSegments segments;
  SegmentSpan open;
  for (int i = 1; i < size; ++i) {
    if (!is_timestamp(i - 1) || !is_timestamp(i)) continue;
    if (is_timestamp(open.first_token))
      open.start_frame = special.frame_of(output[open.first_token]);
    open.end_token = i;
    open.end_frame = special.frame_of(output[i - 1]);
    segments.finished.push_back(open);
    open = {.first_token = i, .start_frame = special.frame_of(output[i])};
  }
  if (!whole || size == 0) return segments;

  open.end_token = size;
  const bool is_closed = size - open.first_token > 1 && is_timestamp(size - 1);
  if (is_closed) open.end_frame = special.frame_of(output.back());
  if (is_closed || segments.finished.empty()) {
    segments.finished.push_back(open);
  } else {
    // As in transformers, the last finished segment takes the timestamp that follows it.
    segments.finished.back().end_token = ++open.first_token;
    segments.unfinished = open;
  }
  return segments;
}

}  // namespace tokenmill
