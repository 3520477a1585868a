#include "cli/speech/pauses.h"

#include <algorithm>
#include <cmath>

#include "engine/speech/transcription.h"

namespace tokenmill {
namespace {

constexpr size_t kLevelSamples = kSpeechSampleRate / 50;

/// A pause is in the lowest part of the range of levels, which digital silence must not stretch.
constexpr float kQuietShare = 0.3F;
constexpr float kWidestDecibels = 45;

double seconds_of_levels(size_t frames) {
  return static_cast<double>(frames * kLevelSamples) / kSpeechSampleRate;
}

/// Each cut costs the model its context, but a long utterance makes each step slow.
double shortest_pause(double seconds_in) {
  if (seconds_in < 6) return 0.5;
  return seconds_in < 11 ? 0.3 : 0.15;
}

}  // namespace

Pauses::Pauses(std::span<const float> samples) : levels_(samples.size() / kLevelSamples) {
  if (levels_.empty()) return;
  constexpr float kHighPass = 0.93F;  // Hum and rumble, under about 200 Hz, are no speech.
  constexpr float kFaintestPower = 1e-10F;
  float previous = samples[0];
  float filtered = 0;
  for (size_t frame = 0; frame < levels_.size(); ++frame) {
    float energy = 0;
    for (const float sample : samples.subspan(frame * kLevelSamples, kLevelSamples)) {
      filtered = kHighPass * (filtered + sample - previous);
      previous = sample;
      energy += filtered * filtered;
    }
    levels_[frame] = 10 * std::log10(energy / kLevelSamples + kFaintestPower);
  }
  const auto [lowest, highest] = std::ranges::minmax(levels_);
  threshold_ = highest - (1 - kQuietShare) * std::min(highest - lowest, kWidestDecibels);
}

std::optional<size_t> Pauses::find_cut(size_t earliest) const {
  constexpr double kLongEnoughSeconds = 0.6;
  constexpr double kWorthOfLateness = 0.01;
  constexpr size_t kLeadInFrames = 12;  // The next word may begin softly.
  std::optional<size_t> cut;
  double best = 0;
  for (size_t start = 0, end = 0; start < levels_.size(); start = ++end) {
    while (end < levels_.size() && is_quiet(end)) ++end;
    const double length = seconds_of_levels(end - start);
    const double position = seconds_of_levels(end);
    if (start == 0 || end < earliest / kLevelSamples || length < shortest_pause(position)) continue;
    const double worth = std::min(length, kLongEnoughSeconds) + kWorthOfLateness * position;
    if (worth < best) continue;
    best = worth;
    cut = (end - std::min((end - start) / 2, kLeadInFrames)) * kLevelSamples;
  }
  return cut;
}

size_t Pauses::quietest_from(size_t earliest) const {
  const auto from = levels_.begin() + std::min(earliest / kLevelSamples, levels_.size() - 1);
  return (std::min_element(from, levels_.end()) - levels_.begin() + 1) * kLevelSamples;
}

Pauses::Range Pauses::sound_before(size_t end) const {
  size_t first = 0;
  size_t last = std::min(end / kLevelSamples, levels_.size());
  while (first < last && is_quiet(first)) ++first;
  while (first < last && is_quiet(last - 1)) --last;
  if (first == last) return {0, end};
  return {first * kLevelSamples, last * kLevelSamples};
}

}  // namespace tokenmill
