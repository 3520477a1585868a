#include "model/families/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "formats/config_rules.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float fp32(double value) {
  return static_cast<float>(value);
}

/// Llama 3.1: slow pairs are stretched, fast ones kept, and those between blended.
float llama3_frequency(const RopeSettings& rope, float frequency) {
  const float wavelength = 1 / frequency * fp32(kTurn);
  if (wavelength < fp32(rope.original_max_positions / rope.high_freq_factor)) return frequency;
  if (wavelength > fp32(rope.original_max_positions / rope.low_freq_factor)) {
    return frequency / fp32(rope.factor);
  }
  const float turns = 1 / wavelength * fp32(rope.original_max_positions);
  const float kept =
      (turns - fp32(rope.low_freq_factor)) / fp32(rope.high_freq_factor - rope.low_freq_factor);
  return (1 - kept) * frequency / fp32(rope.factor) + kept * frequency;
}

/// YaRN: the same idea, with a ramp over the pair's index.
float yarn_frequency(const RopeSettings& rope, float period, int pair, int dimensions) {
  const auto pair_that_turns = [&](double turns) {
    return dimensions * std::log(rope.original_max_positions / (turns * kTurn)) /
           (2 * std::log(rope.theta));
  };
  double first = pair_that_turns(rope.beta_fast);
  double last = pair_that_turns(rope.beta_slow);
  first = std::max(rope.truncate ? std::floor(first) : first, 0.0);
  last = std::min(rope.truncate ? std::ceil(last) : last, dimensions - 1.0);
  if (first == last) last += 0.001;
  const float kept = 1 - std::clamp((fp32(pair) - fp32(first)) / fp32(last - first), 0.0F, 1.0F);
  return 1 / (fp32(rope.factor) * period) * (1 - kept) + 1 / period * kept;
}

float pair_frequency(const RopeSettings& rope, int pair, int dimensions, bool is_long) {
  const double exponent = fp32(2 * pair) / fp32(dimensions);
  const float period = fp32(std::pow(fp32(rope.theta), exponent));
  if (rope.type == "longrope") {
    return 1 / ((is_long ? rope.long_divisors : rope.short_divisors)[pair] * period);
  }
  if (rope.type == "linear") return 1 / period / fp32(rope.factor);
  if (rope.type == "llama3") return llama3_frequency(rope, 1 / period);
  if (rope.type == "yarn") return yarn_frequency(rope, period, pair, dimensions);
  return 1 / period;
}

std::vector<float> rope_frequencies(const RopeSettings& rope, std::string_view source,
                                    int dimensions, bool is_long) {
  std::vector<float> frequencies;
  for (int pair = 0; pair < dimensions / 2; ++pair) {
    float frequency = pair_frequency(rope, pair, dimensions, is_long);
    const float divisor = rope.divisors.empty() ? 1 : rope.divisors.at(pair);
    // What kStillDivisor leaves would make subnormal products, which are slow.
    frequency = divisor >= kStillDivisor ? 0 : frequency / divisor;
    if (!std::isfinite(frequency) || frequency < 0) {
      fail("{}: the RoPE settings give a frequency of {}", source, frequency);
    }
    frequencies.push_back(frequency);
  }
  return frequencies;
}

double longrope_magnitude(const RopeSettings& rope) {
  if (rope.factor <= 1 || rope.original_max_positions <= 1) return 1;
  return std::sqrt(1 + std::log(rope.factor) / std::log(rope.original_max_positions));
}

void check_rope(const RopeSettings& rope, std::string_view source, int dimensions, int head_dim) {
  if (rope.type != "default" && rope.type != "linear" && rope.type != "llama3" &&
      rope.type != "yarn" && rope.type != "longrope") {
    fail(
        "{}: the RoPE type {} is not supported (supported: default, linear, llama3, yarn, "
        "longrope)",
        source, quoted_name(rope.type));
  }
  if (dimensions < 2 || dimensions % 2 != 0 || dimensions > head_dim) {
    fail("{}: RoPE cannot rotate {} of a head's {} dimensions", source, dimensions, head_dim);
  }
  if (rope.type == "longrope" && (std::ssize(rope.short_divisors) != dimensions / 2 ||
                                  std::ssize(rope.long_divisors) != dimensions / 2)) {
    fail("{}: the RoPE type 'longrope' needs {} short factors and as many long ones", source,
         dimensions / 2);
  }
  checked_range(source, "the RoPE base (rope_theta)", rope.theta, 1.001, 1e30);
  checked_range(source, "the RoPE factor", rope.factor, 1e-3, 1e6);
  checked_range(source, "RoPE's original context", rope.original_max_positions, 1, kMaxPositions);
  checked_range(source, "RoPE's low_freq_factor", rope.low_freq_factor, 1e-6, 1e6);
  checked_range(source, "RoPE's high_freq_factor", rope.high_freq_factor, rope.low_freq_factor,
                1e6);
  checked_range(source, "RoPE's beta_fast", rope.beta_fast, 1e-6, 1e6);
  checked_range(source, "RoPE's beta_slow", rope.beta_slow, 1e-6, 1e6);
  checked_range(source, "RoPE's attention_factor", rope.attention_factor.value_or(1), 1e-3, 1e3);
}

}  // namespace

double yarn_magnitude(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
}

void apply_rope(const RopeSettings& rope, std::string_view source, ModelConfig& config) {
  const int dimensions = rope.dimensions.value_or(config.head_dim);
  check_rope(rope, source, dimensions, config.head_dim);
  config.rope_frequencies = rope_frequencies(rope, source, dimensions, false);
  if (rope.type == "longrope") {
    config.long_rope_frequencies = rope_frequencies(rope, source, dimensions, true);
    config.short_rope_positions = static_cast<int>(rope.original_max_positions);
    config.rope_magnitude = fp32(rope.attention_factor.value_or(longrope_magnitude(rope)));
  }
  if (rope.type == "yarn") {
    config.rope_magnitude = fp32(rope.attention_factor.value_or(yarn_magnitude(rope.factor)));
  }
  if (rope.type == "yarn" || rope.type == "linear") {
    const double stretched = rope.original_max_positions * rope.factor;
    config.max_positions =
        static_cast<int>(std::clamp<double>(stretched, config.max_positions, kMaxPositions));
  }
}

int default_context(const ModelConfig& config) {
  if (config.long_rope_frequencies.empty()) return config.max_positions;
  return std::min(config.max_positions, config.short_rope_positions);
}

}  // namespace tokenmill
