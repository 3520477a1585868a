#include "engine/speech/spectrogram.h"

#include <algorithm>

namespace tokenmill {

std::vector<float> AudioWindow::features() const {
  constexpr float kDecadesKept = 8;
  std::vector<float> scaled(static_cast<size_t>(kWindowFrames) * bins);
  const float floor = peak - kDecadesKept;
  std::ranges::transform(log_mel, scaled.begin(),
                         [floor](float value) { return (std::max(value, floor) + 4) / 4; });
  return scaled;
}

void Spectrogram::append(std::span<const float> frames) {
  values_.insert(values_.end(), frames.begin(), frames.end());
  for (size_t first = 0; first < frames.size(); first += bins_) {
    peaks_.push_back(std::ranges::max(frames.subspan(first, bins_)));
  }
}

AudioWindow Spectrogram::window() const {
  const int64_t held = std::min<int64_t>(std::ssize(peaks_), kWindowFrames);
  const int64_t left = has_ended() ? heard_frames_ - seek_ : std::ssize(peaks_);
  AudioWindow window{.seek = seek_,
                     .frames = static_cast<int>(std::clamp<int64_t>(left, 0, held)),
                     .is_last = left <= kWindowFrames,
                     .peak = past_peak_,
                     .bins = bins_,
                     .log_mel = std::vector(values_.begin(), values_.begin() + held * bins_)};
  std::for_each_n(peaks_.begin(), std::min<size_t>(peaks_.size(), kLookaheadFrames),
                  [&](float peak) { window.peak = std::max(window.peak, peak); });
  return window;
}

void Spectrogram::advance(int frames) {
  const int64_t count = std::min<int64_t>(frames, std::ssize(peaks_));
  std::for_each_n(peaks_.begin(), count,
                  [&](float peak) { past_peak_ = std::max(past_peak_, peak); });
  peaks_.erase(peaks_.begin(), peaks_.begin() + count);
  values_.erase(values_.begin(), values_.begin() + count * bins_);
  seek_ += count;
}

}  // namespace tokenmill
