#pragma once

#include <vector>

#include "media/audio/ffmpeg.h"

namespace tokenmill {

/// Turns frames of one format into the mean of their channels, at 16 kHz.
class Resampler {
 public:
  /// Throws UsageError if the frame's rate or channels are over the limits.
  explicit Resampler(const AVFrame& frame);

  bool takes(const AVFrame& frame) const;

  /// Appends the frame's samples or, for null, those that the filter still holds.
  void convert(const AVFrame* frame, std::vector<float>& samples);

 private:
  int rate_;
  int channels_;
  int format_;
  FfmpegPtr<SwrContext> context_;
};

}  // namespace tokenmill
