#pragma once

#include <vector>

#include "engine/speech/spectrogram.h"

namespace tokenmill {

/// Where a window may hold speech. Whisper invents text for silence, often with confidence, so this
/// is judged from the sound: a voice rises and falls, while silence, hiss and hum stay level
/// whatever their volume.
class VoiceActivity {
 public:
  /// How far a voice may reach, unnoticed, beyond the frames that stand out.
  static constexpr int kMarginFrames = kFramesPerSecond / 2;

  explicit VoiceActivity(const AudioWindow& window);

  /// The first frame from `from` on that stands out, or else the window's length.
  int first(int from = 0) const;
  /// The frame after the last one before `end` that does, or else 0.
  int last(int end) const;

  /// Whether some sound stands out far, and for as long as a word. Breaths and clicks do not, nor
  /// does a voice in loud noise.
  bool is_clear() const { return is_clear_; }

 private:
  std::vector<bool> is_active_;
  bool is_clear_ = false;
};

}  // namespace tokenmill
