#include "media/mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace tokenmill {
namespace {

constexpr int kFrameSamples = 400;
constexpr int kHalfFrame = kFrameSamples / 2;
constexpr double kHertzPerFrequency = 16000.0 / kFrameSamples;
constexpr float kLeastPower = 1e-10F;

// 400 points are transformed as a square of 20 by 20: down the columns, and then along the rows.
// The samples are real, so the later rows would only mirror the earlier ones.
constexpr int kSide = 20;
constexpr int kDistinctRows = kSide / 2 + 1;
using FourierRow = std::array<float, kSide>;

struct ComplexRow {
  FourierRow real{};
  FourierRow imaginary{};
};

struct FourierTables {
  FourierTables() {
    constexpr double kStep = 2 * std::numbers::pi / kFrameSamples;
    for (int i = 0; i < kFrameSamples; ++i) {
      hann[i] = static_cast<float>(0.5 - 0.5 * std::cos(kStep * i));
    }
    const auto fill = [](ComplexRow& row, int step) {
      for (int i = 0; i < kSide; ++i) {
        row.real[i] = static_cast<float>(std::cos(kStep * step * i));
        row.imaginary[i] = static_cast<float>(-std::sin(kStep * step * i));
      }
    };
    for (int i = 0; i < kSide; ++i) fill(roots[i], i * kSide);
    for (int i = 0; i < kDistinctRows; ++i) fill(twiddles[i], i);
  }

  std::array<float, kFrameSamples> hann{};
  std::array<ComplexRow, kSide> roots;
  std::array<ComplexRow, kDistinctRows> twiddles;
};

inline void add_multiple(FourierRow& sum, float factor, const FourierRow& row) {
#pragma GCC unroll 20
  for (int i = 0; i < kSide; ++i) sum[i] += factor * row[i];
}

std::array<float, kHalfFrame + 1> power_spectrum(const float* samples) {
  static const FourierTables kTables;
  std::array<FourierRow, kSide> square;
  for (int row = 0; row < kSide; ++row) {
    for (int i = 0; i < kSide; ++i) {
      square[row][i] = samples[row * kSide + i] * kTables.hann[row * kSide + i];
    }
  }
  std::array<float, kHalfFrame + 1> power{};
  for (int low = 0; low < kDistinctRows; ++low) {
    ComplexRow columns;
    for (int row = 0; row < kSide; ++row) {
      add_multiple(columns.real, kTables.roots[low].real[row], square[row]);
      add_multiple(columns.imaginary, kTables.roots[low].imaginary[row], square[row]);
    }
    const ComplexRow& twiddle = kTables.twiddles[low];
    ComplexRow sums;
    for (int i = 0; i < kSide; ++i) {
      const float real =
          columns.real[i] * twiddle.real[i] - columns.imaginary[i] * twiddle.imaginary[i];
      const float imaginary =
          columns.real[i] * twiddle.imaginary[i] + columns.imaginary[i] * twiddle.real[i];
      const ComplexRow& root = kTables.roots[i];
      add_multiple(sums.real, real, root.real);
      add_multiple(sums.real, -imaginary, root.imaginary);
      add_multiple(sums.imaginary, real, root.imaginary);
      add_multiple(sums.imaginary, imaginary, root.real);
    }
    for (int high = 0; high < kSide; ++high) {
      const int frequency = high * kSide + low;
      power[std::min(frequency, kFrameSamples - frequency)] =
          sums.real[high] * sums.real[high] + sums.imaginary[high] * sums.imaginary[high];
    }
  }
  return power;
}

/// Slaney's scale is linear up to 1 kHz, which is 15 mels, and 27 more multiply that by 6.4.
double hertz_of_mels(double mels) {
  return mels < 15 ? mels * 1000 / 15 : 1000 * std::pow(6.4, (mels - 15) / 27);
}

}  // namespace

MelStream::MelStream(int bins) : filters_(bins), pending_(kHalfFrame) {
  const double top_mels = 15 + 27 * std::log(8.0) / std::log(6.4);
  const auto edge = [&](int index) { return hertz_of_mels(top_mels * index / (bins + 1)); };
  for (int bin = 0; bin < bins; ++bin) {
    const double low = edge(bin);
    const double middle = edge(bin + 1);
    const double high = edge(bin + 2);
    Filter& filter = filters_[bin];
    filter.first = static_cast<int>(low / kHertzPerFrequency) + 1;
    for (int i = filter.first; i <= kHalfFrame && i * kHertzPerFrequency < high; ++i) {
      const double hertz = i * kHertzPerFrequency;
      const double height =
          std::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
      filter.weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
  }
}

std::vector<float> MelStream::append(std::span<const float> samples) {
  // Floating-point files may go past 1, but the power must stay finite.
  constexpr float kLoudest = 1e9F;
  for (const float sample : samples) {
    pending_.push_back(std::isfinite(sample) ? std::clamp(sample, -kLoudest, kLoudest) : 0);
  }
  samples_ += std::ssize(samples);
  return take_frames(samples_ > kHalfFrame ? (samples_ - kHalfFrame - 1) / kMelHop + 1 : 0);
}

std::vector<float> MelStream::finish(int64_t least_samples) {
  const int64_t total = std::max(samples_, least_samples);
  pending_.resize(pending_.size() + (total - samples_));
  const size_t last = pending_.size() - 1;
  for (size_t i = 1; i <= kHalfFrame; ++i) pending_.push_back(pending_[last - i]);
  return take_frames(total / kMelHop);
}

std::vector<float> MelStream::take_frames(int64_t end_frame) {
  const int64_t count = end_frame - frames_;
  if (count <= 0) return {};
  // Both ends of a recording are continued by their mirror images.
  if (frames_ == 0) {
    for (int i = 1; i <= kHalfFrame; ++i) pending_[kHalfFrame - i] = pending_[kHalfFrame + i];
  }
  std::vector<float> frames(count * filters_.size());
  for (int64_t i = 0; i < count; ++i) {
    transform(&pending_[i * kMelHop], &frames[i * filters_.size()]);
  }
  pending_ = std::vector(pending_.begin() + count * kMelHop, pending_.end());
  frames_ = end_frame;
  return frames;
}

void MelStream::transform(const float* samples, float* frame) const {
  // Most of a short recording's window is padding.
  if (std::all_of(samples, samples + kFrameSamples, [](float sample) { return sample == 0; })) {
    std::fill_n(frame, filters_.size(), std::log10(kLeastPower));
    return;
  }
  const auto power = power_spectrum(samples);
  for (const Filter& filter : filters_) {
    float sum = 0;
    for (size_t i = 0; i < filter.weights.size(); ++i) {
      sum += filter.weights[i] * power[filter.first + i];
    }
    *frame++ = std::log10(std::max(sum, kLeastPower));
  }
}

}  // namespace tokenmill
