#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "model/whisper/config.h"

namespace tokenmill {

inline constexpr int kFramesPerSecond = 100;

/// What the model hears at once.
struct AudioWindow {
  int64_t seek = 0;  ///< Its first frame's number in the recording.
  int frames = 0;    ///< Those that the recording has; the rest are padding.
  bool is_last = false;
  float peak = 0;  ///< The recording's largest value, as far as it has been looked at.
  int bins = 0;
  std::vector<float> log_mel;  ///< As MelStream gives it, with a short recording's added silence.

  /// The encoder's input: kWindowFrames frames, floored and scaled.
  std::vector<float> features() const;
};

/// The part of a recording's spectrogram that is still to be transcribed.
class Spectrogram {
 public:
  /// A recording's peak sets the floor of all its frames, so a window waits for this many.
  static constexpr int kLookaheadFrames = 600 * kFramesPerSecond;

  explicit Spectrogram(int bins) : bins_(bins) {}

  void append(std::span<const float> frames);
  /// The first `heard_frames` of all were made from the recording's own samples.
  void end(int64_t heard_frames) { heard_frames_ = heard_frames; }

  bool has_ended() const { return heard_frames_ >= 0; }
  bool has_window() const { return has_ended() || std::ssize(peaks_) >= kLookaheadFrames; }

  /// It does not depend on how far past has_window() the input has come.
  AudioWindow window() const;

  /// Forgets the next frames.
  void advance(int frames);

 private:
  int bins_;
  int64_t seek_ = 0;
  int64_t heard_frames_ = -1;
  float past_peak_ = -1e30F;
  std::deque<float> values_;
  std::deque<float> peaks_;  ///< Of each frame.
};

}  // namespace tokenmill
