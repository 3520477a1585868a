#pragma once

#include <random>
#include <vector>

namespace tokenmill {

/// White noise at 16 kHz.
inline std::vector<float> hiss(double seconds, float volume, unsigned seed = 1) {
  std::minstd_rand random(seed);
  std::vector<float> samples(static_cast<size_t>(seconds * 16000));
  for (float& sample : samples) sample = volume * (static_cast<float>(random()) * 0x1p-30F - 1);
  return samples;
}

/// Bursts of it, as frequent as syllables are.
inline std::vector<float> syllables(double seconds, float volume, unsigned seed = 1) {
  std::vector<float> samples = hiss(seconds, volume, seed);
  for (size_t i = 0; i < samples.size(); ++i) {
    if (i / 3200 % 2 == 0) samples[i] /= 30;
  }
  return samples;
}

}  // namespace tokenmill
