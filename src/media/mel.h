#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tokenmill {

/// Samples from one frame to the next: a hundredth of a second.
inline constexpr int kMelHop = 160;

/// Whisper's spectrogram of 16 kHz samples as they arrive. A frame is the log10 of the power in
/// each mel bin, before any floor or scaling, and depends only on the 400 samples around it.
class MelStream {
 public:
  explicit MelStream(int bins);

  /// The frames that these samples complete, one after another. A sample that is not finite is 0.
  std::vector<float> append(std::span<const float> samples);

  /// The remaining frames, after silence has been added up to `least_samples`, which is at least
  /// 400. There is then a frame for each whole hop.
  std::vector<float> finish(int64_t least_samples);

  /// How many were appended.
  int64_t samples() const { return samples_; }

 private:
  /// A triangle over neighbouring frequencies.
  struct Filter {
    int first = 0;
    std::vector<float> weights;
  };

  std::vector<float> take_frames(int64_t end_frame);
  void transform(const float* samples, float* frame) const;

  std::vector<Filter> filters_;
  std::vector<float> pending_;  ///< From the first sample of the next frame on.
  int64_t samples_ = 0;
  int64_t frames_ = 0;
};

}  // namespace tokenmill
