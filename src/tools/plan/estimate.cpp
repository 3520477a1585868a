#include "tools/plan/estimate.h"

#include <algorithm>
#include <cmath>

#include "base/batch.h"

namespace tokenmill {
namespace {

constexpr int kMostPlannedParts = 256;

/// The least count from 1 to `most` for which `holds` is true, as it is for all greater ones; or
/// most + 1.
template <typename Condition>
int64_t least_count(int64_t most, const Condition& holds) {
  int64_t too_few = 0;
  int64_t enough = most + 1;
  while (enough - too_few > 1) {
    const int64_t middle = too_few + (enough - too_few) / 2;
    (holds(middle) ? enough : too_few) = middle;
  }
  return enough;
}

}  // namespace

const std::vector<Hardware>& hardware_presets() {
  constexpr double kGiB = 1 << 30;
  constexpr double kGpuLatency = 5e-6;  // Assumed: makers publish none.
  static const std::vector<Hardware> kPresets = {
      {"h100", 80 * kGiB, 3350e9, 1979e12, 989e12, 450e9, kGpuLatency},  // SXM
      {"h200", 141e9, 4800e9, 1979e12, 989e12, 450e9, kGpuLatency},      // SXM
      {"a100", 80 * kGiB, 2039e9, 624e12, 312e12, 300e9, kGpuLatency},   // SXM, 80 GB
      {"rtx4090", 24 * kGiB, 1008e9, 661e12, 165e12, 32e9, kGpuLatency},
  };
  return kPresets;
}

double Estimate::kv_bytes_per_stream() const {
  const double tokens = static_cast<double>(workload_.prompt_tokens) + workload_.output_tokens;
  return model_.cache_bytes(std::ceil(tokens / kBlockTokens) * kBlockTokens);
}

double Estimate::memory_bytes(int64_t streams) const {
  return model_.weight_bytes * split_.weight_memory_share +
         static_cast<double>(streams) * kv_bytes_per_stream() * split_.cache_memory_share;
}

int64_t Estimate::max_streams() const {
  const double spare = std::max(hardware_.memory_bytes - memory_bytes(0), 0.0);
  return static_cast<int64_t>(spare / (kv_bytes_per_stream() * split_.cache_memory_share));
}

Operations Estimate::decode_operations() const {
  return model_.layers + model_.head + model_.attention_at(mean_context());
}

Operations Estimate::prefill_operations() const {
  const double tokens = workload_.prompt_tokens;
  return model_.layers * tokens + model_.head + model_.prefill_attention(tokens);
}

/// For one pass of these rows through every stage.
double Estimate::link_seconds(double rows) const {
  const auto [tensor, pipeline] = split_.sizes;
  const double latency = hardware_.link_latency_s;
  const double sending = rows * split_.row_bytes / hardware_.link_bytes_per_s;
  double seconds = 0;
  if (tensor > 1) seconds += split_.sums * (latency + 2.0 * (tensor - 1) / tensor * sending);
  if (pipeline > 1) seconds += pipeline * latency + (pipeline - 1) * sending;
  return seconds;
}

/// The parts follow each other through the stages, and each reads the weights again.
SpeedLimit Estimate::limit_in_parts(const Step& step, int parts) const {
  const auto [tensor, pipeline] = split_.sizes;
  const double bytes = model_.step_bytes_for(step.tokens / parts) * split_.weight_work_share +
                       step.cache_bytes / parts * split_.cache_work_share;
  const Operations operations = step.operations * (split_.weight_work_share / parts);
  const double reading = bytes / hardware_.bytes_per_s;
  const double computing =
      operations.int8 / hardware_.int8_ops_per_s + operations.floating / hardware_.float_ops_per_s;
  const double passes = (parts + pipeline - 1.0) / pipeline;
  const double working = std::max(reading, computing) * passes;
  const double gathering =
      step.logit_rows * split_.logit_bytes * (tensor - 1) / tensor / hardware_.link_bytes_per_s;
  const double linking = link_seconds(step.rows / parts) * passes + gathering;
  const Resource slower = reading > computing ? Resource::bandwidth : Resource::arithmetic;
  return {step.tokens / (working + linking), linking > working ? Resource::link : slower};
}

SpeedLimit Estimate::limit(const Step& step) const {
  SpeedLimit best = limit_in_parts(step, 1);
  if (split_.sizes.pipeline == 1) return best;
  for (int parts = 2; parts <= std::min<double>(step.tokens, kMostPlannedParts); ++parts) {
    const SpeedLimit other = limit_in_parts(step, parts);
    if (other.tokens_per_s > best.tokens_per_s) best = other;
  }
  return best;
}

SpeedLimit Estimate::prefill() const {
  const double tokens = workload_.prompt_tokens;
  return limit({tokens, tokens, 1, model_.cache_bytes(tokens), prefill_operations()});
}

SpeedLimit Estimate::decode(int64_t streams) const {
  const auto count = static_cast<double>(streams);
  return limit({count, count, count, count * model_.cache_bytes(mean_context()),
                decode_operations() * count});
}

SpeedLimit Estimate::serving(int64_t streams) const {
  // At best prompts ride along with other streams' decoding and read no weights of their own. The
  // prompt's last row gives the first output token.
  const auto count = static_cast<double>(streams);
  const double outputs = workload_.output_tokens;
  const double requests = count / outputs;  // That end in a mean step.
  return limit({count, requests * (workload_.prompt_tokens + outputs - 1), count,
                count * model_.cache_bytes(mean_context()),
                (prefill_operations() + decode_operations() * (outputs - 1)) * requests});
}

Fleet Estimate::fleet_for(const Target& target) const {
  const auto speed = [&](int64_t streams) {
    return serving(streams).tokens_per_s * target.efficiency;
  };
  const double prompt_s = workload_.prompt_tokens / (prefill().tokens_per_s * target.efficiency);
  const auto fleet_of = [&](int64_t replicas, int64_t streams) {
    // A prompt waits for the step that is running.
    const double step_s = static_cast<double>(streams) / speed(streams);
    return Fleet{replicas, replicas == 0 ? 0 : streams, step_s + prompt_s, step_s};
  };
  const auto too_slow = [&](int64_t streams) {
    const Fleet fleet = fleet_of(1, streams);
    return fleet.first_token_s > target.first_token_s || fleet.inter_token_s > target.inter_token_s;
  };
  const int64_t most = least_count(max_streams(), too_slow) - 1;
  if (most == 0) return fleet_of(0, 1);
  const double replicas = std::min(std::ceil(target.tokens_per_s / speed(most)), 1e12);
  const auto reaches = [&](int64_t streams) {
    return speed(streams) * replicas >= target.tokens_per_s;
  };
  return fleet_of(static_cast<int64_t>(replicas), least_count(most - 1, reaches));
}

TargetNeeds Estimate::needs(const Target& target) const {
  const Operations operations = decode_operations();
  const double bytes = model_.step_bytes + model_.cache_bytes(mean_context());
  return {.one_user_bytes_per_s = bytes * target.tokens_per_s,
          .one_user_ops_per_s = (operations.int8 + operations.floating) * target.tokens_per_s,
          .one_user_factor = target.tokens_per_s / decode(1).tokens_per_s,
          .fleet = fleet_for(target)};
}

}  // namespace tokenmill
