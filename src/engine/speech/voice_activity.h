#pragma once

#include <vector>

#include "engine/speech/spectrogram.h"

namespace tokenmill {

/// Where a window may hold speech. Whisper invents text for silence, often with confidence, so this
/// is judged from the sound: a voice rises and falls, while silence, hiss and hum stay level
/// whatever their volume.
class VoiceActivity {
 public:
  explicit VoiceActivity(const AudioWindow& window);

  /// How many of the frames from `first` to before `end` stand out.
  int count(int first = 0, int end = kWindowFrames) const;

  /// The first frame that does, or else the window's length.
  int first() const;

 private:
  std::vector<bool> is_active_;
};

}  // namespace tokenmill
