#include "tools/eval/scoring.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "engine/lanes.h"

namespace tokenmill {
namespace {

/// Sums are carried in single precision only within a run of this many logits.
constexpr size_t kScoreRun = 64;

/// A row in whole runs: the last one is padded with a logit that has no weight.
class PaddedRow {
 public:
  explicit PaddedRow(std::span<const float> logits) : logits_(logits) {
    tail_.fill(-1e30F);
    std::ranges::copy(logits.subspan(logits.size() / kScoreRun * kScoreRun), tail_.begin());
    Floats zeros{};  // Until an infinity or a NaN is multiplied in.
    size_t best_run = 0;
    for (size_t index = 0; index < runs(); ++index) {
      const float* values = run(index);
      Floats largest = load_lanes(values);
      Floats sum{};
#pragma GCC unroll 4
      for (size_t i = 0; i < kScoreRun; i += kLanes) {
        largest = at_least(load_lanes(values + i), largest);
        sum += load_lanes(values + i);
      }
      zeros += sum * 0.0F;
      const float max = std::max({largest[0], largest[1], largest[2], largest[3]});
      if (max > max_) {
        max_ = max;
        best_run = index;
      }
    }
    const float* values = run(best_run);
    best_ = best_run * kScoreRun + (std::find(values, values + kScoreRun, max_) - values);
    finite_ = total(zeros) == 0;
  }

  static double total(Floats lanes) {
    return (double{lanes[0]} + lanes[1]) + (double{lanes[2]} + lanes[3]);
  }

  size_t runs() const { return logits_.size() / kScoreRun + 1; }
  const float* run(size_t index) const {
    return index + 1 == runs() ? tail_.data() : &logits_[index * kScoreRun];
  }
  float max() const { return max_; }
  size_t best() const { return best_; }

  double loss(TokenId next, double total_weight) const {
    if (!finite_) return std::numeric_limits<double>::quiet_NaN();
    return std::log(total_weight) + max_ - logits_[next];
  }

 private:
  std::span<const float> logits_;
  std::array<float, kScoreRun> tail_;
  float max_ = std::numeric_limits<float>::lowest();
  size_t best_ = 0;
  bool finite_ = false;
};

/// e^x for x <= 0. Zero where it is negligible, before products of it turn denormal and slow.
inline Floats weight_of(Floats x) {
  return x > -60.0F ? exp2_lanes(x * std::numbers::log2e_v<float>) : Floats{};
}

double total_weight(const PaddedRow& row) {
  double total = 0;
  for (size_t index = 0; index < row.runs(); ++index) {
    const float* values = row.run(index);
    Floats sum{};
#pragma GCC unroll 2
    for (size_t i = 0; i < kScoreRun; i += kLanes) {
      sum += weight_of(load_lanes(values + i) - row.max());
    }
    total += PaddedRow::total(sum);
  }
  return total;
}

}  // namespace

PositionScore score_position(std::span<const float> logits, std::span<const float> reference,
                             TokenId next) {
  const PaddedRow ours(logits);
  const double our_weight = total_weight(ours);
  if (reference.empty()) return {.loss = ours.loss(next, our_weight)};

  const PaddedRow theirs(reference);
  double their_weight = 0;
  double weighted_gap = 0;
  for (size_t index = 0; index < theirs.runs(); ++index) {
    const float* our_values = ours.run(index);
    const float* their_values = theirs.run(index);
    Floats weights{};
    Floats gaps{};
#pragma GCC unroll 2
    for (size_t i = 0; i < kScoreRun; i += kLanes) {
      const Floats their_logits = load_lanes(their_values + i) - theirs.max();
      const Floats weight = weight_of(their_logits);
      weights += weight;
      gaps += weight * (their_logits - (load_lanes(our_values + i) - ours.max()));
    }
    their_weight += PaddedRow::total(weights);
    weighted_gap += PaddedRow::total(gaps);
  }
  const double divergence = weighted_gap / their_weight + std::log(our_weight / their_weight);
  return {.loss = ours.loss(next, our_weight),
          .reference_loss = theirs.loss(next, their_weight),
          .divergence = std::max(divergence, 0.0),  // Rounding can pass below zero.
          .same_best = ours.best() == theirs.best()};
}

}  // namespace tokenmill
