#include "engine/distribution.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "base/arithmetic.h"
#include "engine/lanes.h"

namespace tokenmill {
namespace {

constexpr int kChunk = Distribution::kChunk;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargest = std::numeric_limits<float>::max();

// A million tokens this far below the best weigh less together than its rounding error.
constexpr float kNegligibleExponent = 31;

/// The floor keeps the exponent in range; what is computed for a lane below it is thrown away.
inline Floats weigh_lanes(const float* values, float max, float scale, float floor) {
  const Floats logits = load_lanes(values);
  const Floats weights = exp2_lanes((logits - max) * scale);
  return logits >= floor ? weights : Floats{};
}

float max_of_chunk(const float* values) {
  Floats even = splat(-kInfinity);
  Floats odd = even;
#pragma GCC unroll 8
  for (int i = 0; i < kChunk; i += 2 * kLanes) {
    even = at_least(load_lanes(values + i), even);
    odd = at_least(load_lanes(values + i + kLanes), odd);
  }
  const Floats lanes = at_least(even, odd);
  return std::max(std::max(lanes[0], lanes[1]), std::max(lanes[2], lanes[3]));
}

}  // namespace

Distribution::Distribution(int vocab_size)
    : chunk_max_(ceil_div(vocab_size, kChunk)), scratch_(chunk_max_.size()) {
  repaired_.reserve(vocab_size);
  candidates_.reserve(vocab_size);
  last_chunk_.fill(std::numeric_limits<float>::quiet_NaN());
}

const float* Distribution::chunk(int index) const {
  return index == chunks() - 1 ? last_chunk_.data() : &logits_[static_cast<size_t>(index) * kChunk];
}

void Distribution::summarise(std::span<const float> logits) {
  logits_ = logits;
  const auto tail = logits.subspan((chunk_max_.size() - 1) * kChunk);
  std::copy(tail.begin(), tail.end(), last_chunk_.begin());
  float max = -kInfinity;
  for (int i = 0; i < chunks(); ++i) {
    const float chunk_max = max_of_chunk(chunk(i));
    chunk_max_[i] = chunk_max;
    max = std::max(max, chunk_max);
  }
  max_ = max;
}

void Distribution::load(std::span<const float> logits) {
  summarise(logits);
  if (std::isfinite(max_)) return;
  repaired_.clear();
  for (const float value : logits) {
    repaired_.push_back(std::isnan(value) ? -kLargest : std::clamp(value, -kLargest, kLargest));
  }
  summarise(repaired_);
}

TokenId Distribution::best() const {
  const auto index =
      static_cast<int>(std::find(chunk_max_.begin(), chunk_max_.end(), max_) - chunk_max_.begin());
  const float* values = chunk(index);
  return index * kChunk + static_cast<int>(std::find(values, values + kChunk, max_) - values);
}

int Distribution::count_above(float logit) const {
  if (std::isnan(logit)) logit = -kInfinity;
  int count = 0;
  for (int i = 0; i < chunks(); ++i) {
    if (chunk_max_[i] <= logit) continue;
    const float* values = chunk(i);
    for (int j = 0; j < kChunk; ++j) count += values[j] > logit ? 1 : 0;
  }
  return count;
}

std::span<TokenLogprob> Distribution::largest(int count) {
  if (count == 0) return {};
  // The best `count` chunks have a logit each that reaches this bound, so nothing below it counts.
  float bound = -kInfinity;
  if (count <= chunks()) {
    scratch_ = chunk_max_;
    std::nth_element(scratch_.begin(), scratch_.begin() + count - 1, scratch_.end(),
                     std::greater<>());
    bound = scratch_[count - 1];
  }
  candidates_.clear();
  for (int i = 0; i < chunks(); ++i) {
    if (chunk_max_[i] < bound) continue;
    const float* values = chunk(i);
    for (int j = 0; j < kChunk; ++j) {
      if (values[j] >= bound) candidates_.push_back({i * kChunk + j, values[j]});
    }
  }
  const auto found = std::span(candidates_).first(std::min<size_t>(count, candidates_.size()));
  std::nth_element(candidates_.data(), &found.back(), candidates_.data() + candidates_.size(),
                   likelier);
  return found;
}

float Distribution::raise_floor(float temperature, float floor) const {
  // Bounded, so that no difference from the best logit overflows.
  const float reach = std::min(kNegligibleExponent * temperature, kLargest / 2);
  return std::max({floor, max_ - reach, -kLargest});
}

double Distribution::weigh(float temperature, float floor) const {
  const float max = max_;
  const float scale = std::numbers::log2e_v<float> / temperature;
  floor = raise_floor(temperature, floor);
  double total = 0;
  for (int i = 0; i < chunks(); ++i) {
    if (chunk_max_[i] < floor) continue;
    Floats sums{};
    const float* values = chunk(i);
#pragma GCC unroll 2
    for (int j = 0; j < kChunk; j += kLanes) sums += weigh_lanes(values + j, max, scale, floor);
    total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  return total;
}

TokenId Distribution::draw(float temperature, float floor, const DrawNoise& noise) const {
  floor = raise_floor(temperature, floor);
  const auto score_of = [&](float logit, double delay) {
    return (double{logit} - max_) / temperature - std::log(delay);
  };
  TokenId winner = best();
  double record = score_of(max_, noise.delay(winner));
  for (int i = 0; i < chunks(); ++i) {
    if (chunk_max_[i] < floor) continue;
    // What a logit needs to beat the record with the shortest delay of its chunk.
    const double needed =
        std::max<double>(floor, max_ + temperature * (record + std::log(noise.delay_bound(i))));
    if (chunk_max_[i] < needed) continue;
    const float* values = chunk(i);
    for (int j = 0; j < kChunk; ++j) {
      if (!(values[j] >= needed)) continue;
      const double score = score_of(values[j], noise.delay(i * kChunk + j));
      if (score <= record) continue;
      record = score;
      winner = i * kChunk + j;
    }
  }
  return winner;
}

}  // namespace tokenmill
