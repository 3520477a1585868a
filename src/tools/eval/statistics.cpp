#include "tools/eval/statistics.h"

#include <bit>
#include <cmath>
#include <limits>

namespace tokenmill {

void RunningMean::add(double sample) {
  const double deviation = sample - mean_;
  mean_ += deviation / ++count_;
  squared_deviations_ += deviation * (sample - mean_);
}

Measurement RunningMean::mean() const {
  if (count_ < 2) return {mean_, std::numeric_limits<double>::quiet_NaN()};
  return {mean_, std::sqrt(squared_deviations_ / (count_ - 1) / count_)};
}

void QuantileHistogram::add(double sample) {
  constexpr uint32_t kTenBitMantissa = ~uint32_t{0} << 13;
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(sample));
  ++counts_[std::bit_cast<float>(bits & kTenBitMantissa)];
  ++count_;
}

Measurement QuantileHistogram::quantile(double share) const {
  const double rank = share * count_;
  if (count_ < 2) return {at_rank(rank), std::numeric_limits<double>::quiet_NaN()};
  // How many samples fall below the true quantile is binomial.
  const double spread = std::sqrt(rank * (1 - share));
  return {at_rank(rank), (at_rank(rank + spread) - at_rank(rank - spread)) / 2};
}

double QuantileHistogram::at_rank(double rank) const {
  int64_t seen = 0;
  for (const auto& [value, count] : counts_) {
    seen += count;
    if (seen >= rank) return value;
  }
  return counts_.rbegin()->first;
}

}  // namespace tokenmill
