#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/config.h"

namespace tokenmill {

/// The divisor by which GGUF stops a pair from rotating.
inline constexpr float kStillDivisor = 1e30F;

/// Rotary position settings, under the names that transformers gives them.
struct RopeSettings {
  std::string type = "default";
  double theta = 10000;
  double factor = 1;
  double original_max_positions = 0;
  // llama3
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  // yarn
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  std::optional<double> attention_factor;
  double mscale_all_dim = 0;
  /// One per pair, or none: how GGUF stores Llama 3 scaling and proportional RoPE.
  std::vector<float> divisors;
  // longrope: one per pair, for contexts up to the original one and beyond it
  std::vector<float> short_divisors;
  std::vector<float> long_divisors;
  std::optional<int> dimensions;  ///< Those at the start of each head that rotate. Default: all.
};

/// YaRN's correction to the size of queries and keys when positions stretch by `factor`.
double yarn_magnitude(double factor, double weight = 1);

/// Fills in the configuration's rotary fields, rounding as transformers does in fp32, and stretches
/// max_positions where the scaling extends it. Errors start with `source`.
void apply_rope(const RopeSettings& rope, std::string_view source, ModelConfig& config);

/// The context unless one is asked for. LongRoPE's is the original one, since a longer context
/// changes the logits of short prompts too.
int default_context(const ModelConfig& config);

}  // namespace tokenmill
