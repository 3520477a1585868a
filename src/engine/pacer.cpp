#include "engine/pacer.h"

#include <algorithm>

namespace tokenmill {
namespace {

// Attention multiplies floats, while the weights' products mostly use wider integer operations.
constexpr double kFloatSlowness = 2;

/// The multiplications that a layer spends on a row wherever it stands.
double fixed_work(const ModelConfig& config, const LayerSpec& layer) {
  const double hidden = config.hidden_size;
  const double mlp = layer.experts ? 3.0 * config.experts.chosen * config.experts.intermediate_size
                                   : (config.gated_mlp ? 3.0 : 2.0) * config.intermediate_size;
  if (layer.mixer == LayerSpec::Mixer::attention) {
    const double heads = (config.attention_gate ? 3 : 2) * config.heads + 2 * config.kv_heads;
    return hidden * (mlp + heads * config.head_dim);
  }
  const DeltaShape& delta = config.delta;
  const double values = static_cast<double>(delta.value_heads) * delta.value_dim;
  return hidden * (mlp + delta.channels() + 2 * values) +
         4 * values * delta.key_dim * kFloatSlowness;
}

double fixed_work(const ModelConfig& config) {
  double work = 0;
  for (int index = 0; index < config.layers; ++index)
    work += fixed_work(config, config.layer(index));
  return std::max(1.0, work);
}

std::map<int, double> position_costs(const ModelConfig& config) {
  std::map<int, double> costs;
  for (int index = 0; index < config.layers; ++index) {
    const LayerSpec layer = config.layer(index);
    if (layer.mixer != LayerSpec::Mixer::attention) continue;
    costs[layer.window] += 2 * kFloatSlowness * config.heads * config.head_dim;
  }
  for (auto& [window, cost] : costs) cost /= fixed_work(config);
  return costs;
}

}  // namespace

Pacer::Pacer(const ModelConfig& config, int max_rows, double budget_seconds)
    : max_rows_(max_rows),
      budget_seconds_(budget_seconds),
      position_costs_(position_costs(config)),
      head_cost_(static_cast<double>(config.vocab_size) * config.hidden_size / fixed_work(config)) {
}

double Pacer::row_cost(double position) const {
  double cost = 1;
  for (const auto& [window, each] : position_costs_) {
    cost += each * (window == 0 ? position : std::min<double>(position, window));
  }
  return cost;
}

double Pacer::cost_of_rows(int first, int rows, int with_logits) const {
  return rows * row_cost(first + (rows - 1) / 2.0) + with_logits * head_cost_;
}

int Pacer::rows_for(const Demand& demand) const {
  if (budget_seconds_ == 0 || demand.decodes + demand.paused_decodes == 0) return max_rows_;
  double rows = kMinPrefillRows;
  if (seconds_per_cost_ > 0) {
    const double cost = budget_seconds_ / seconds_per_cost_ - demand.decodes * decode_cost_;
    const double head = demand.scores_prompt ? head_cost_ : 0;
    // The chunk's rows lie deeper than its start; the first estimate of its length says how much.
    const double estimate =
        std::clamp<double>(cost / (row_cost(demand.deepest_prefill) + head), 0, max_rows_);
    rows = std::max(rows, cost / (row_cost(demand.deepest_prefill + estimate / 2) + head));
  }
  return static_cast<int>(std::min<double>(max_rows_, demand.decodes + rows));
}

void Pacer::record(const Batch& batch, double seconds) {
  double cost = static_cast<double>(batch.logit_rows.size()) * head_cost_;
  double cost_of_decodes = 0;
  int decodes = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    const double middle = batch.positions[sequence.first_row] + (sequence.row_count - 1) / 2.0;
    cost += sequence.row_count * row_cost(middle);
    if (sequence.row_count > 1) continue;
    cost_of_decodes += row_cost(middle) + head_cost_;
    ++decodes;
  }
  if (decodes > 0) decode_cost_ = cost_of_decodes / decodes;
  // A step with little prefill is bound by reading the weights, and says nothing of a row's cost.
  if (batch.rows() - decodes < kMinPrefillRows / 2) return;
  const double measured = seconds / cost;
  seconds_per_cost_ = seconds_per_cost_ == 0 ? measured : (seconds_per_cost_ + measured) / 2;
}

}  // namespace tokenmill
