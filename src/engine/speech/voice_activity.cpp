#include "engine/speech/voice_activity.h"

#include <algorithm>
#include <span>

namespace tokenmill {
namespace {

// The bands are the lower six eighths of the mel bins, up to about 4 kHz. Higher up, lossy codecs
// switch noise on and off.
constexpr int kVoiceBands = 6;
constexpr int kBandsInAll = 8;

/// Levels are averaged over blocks of frames, and then over two blocks.
constexpr int kBlockFrames = 4;
constexpr int kSurroundingBlocks = 2 * kFramesPerSecond / kBlockFrames;

/// Of noise as loud as the last bit of 16. Anything fainter counts as this.
constexpr float kFaintestLevel = -8.5F;

/// 9 dB. Steady noise strays up to about 7 dB from its own lowest level.
constexpr float kLeastRise = 0.9F;
constexpr float kClearRise = 1.5F;
constexpr int kWordBlocks = 4;

std::vector<float> band_levels(const AudioWindow& window, int band) {
  const int width = window.bins / kBandsInAll;
  std::vector<float> levels(window.frames / kBlockFrames);
  for (size_t frame = 0; frame < levels.size() * kBlockFrames; ++frame) {
    for (const float value :
         std::span(window.log_mel).subspan(frame * window.bins + band * width, width)) {
      levels[frame / kBlockFrames] += std::max(value, kFaintestLevel);
    }
  }
  if (levels.empty()) return levels;
  const auto values = static_cast<float>(2 * kBlockFrames * width);
  for (size_t i = 0; i + 1 < levels.size(); ++i) levels[i] = (levels[i] + levels[i + 1]) / values;
  levels.pop_back();
  return levels;
}

}  // namespace

VoiceActivity::VoiceActivity(const AudioWindow& window) : is_active_(window.frames) {
  std::vector<int> rises_far(window.frames / kBlockFrames);
  for (int band = 0; band < kVoiceBands; ++band) {
    const std::vector<float> levels = band_levels(window, band);
    const auto blocks = static_cast<int>(levels.size());
    for (int block = 0; block < blocks; ++block) {
      // Above both what came before and what follows: noise that starts or stops is not enough.
      const auto here = levels.begin() + block;
      const float before = *std::min_element(here - std::min(block, kSurroundingBlocks), here + 1);
      const float after =
          *std::min_element(here, here + std::min(blocks - block, kSurroundingBlocks));
      // A word that fills a very short recording has only one side.
      const float base =
          blocks < kSurroundingBlocks / 2 ? std::min(before, after) : std::max(before, after);
      if (*here - base < kLeastRise) continue;
      if (*here - base >= kClearRise) rises_far[block] = 1;
      std::fill_n(is_active_.begin() + block * kBlockFrames + kBlockFrames / 2, kBlockFrames, true);
    }
  }
  is_clear_ = !std::ranges::search_n(rises_far, kWordBlocks, 1).empty();
}

int VoiceActivity::first(int from) const {
  const auto start = is_active_.begin() + std::min<int64_t>(from, std::ssize(is_active_));
  return static_cast<int>(std::find(start, is_active_.end(), true) - is_active_.begin());
}

int VoiceActivity::last(int end) const {
  const auto start = is_active_.rend() - std::min<int64_t>(end, std::ssize(is_active_));
  return static_cast<int>(is_active_.rend() - std::find(start, is_active_.rend(), true));
}

}  // namespace tokenmill
