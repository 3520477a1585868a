#pragma once

#include <cstdint>
#include <map>

// Summaries of any number of samples, in bounded memory.
namespace tokenmill {

struct Measurement {
  double value;
  double standard_error;  ///< For independent samples. NaN if there is only one.
};

class RunningMean {
 public:
  void add(double sample);
  int64_t count() const { return count_; }
  Measurement mean() const;

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squared_deviations_ = 0;
};

/// Quantiles of samples that are not negative, each rounded down by less than 0.1%.
class QuantileHistogram {
 public:
  void add(double sample);

  /// The least sample that `share` of them do not exceed. There must be one.
  Measurement quantile(double share) const;

 private:
  double at_rank(double rank) const;

  std::map<float, int64_t> counts_;
  int64_t count_ = 0;
};

}  // namespace tokenmill
