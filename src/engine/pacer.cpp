#include "engine/pacer.h"

#include <algorithm>

namespace tokenmill {

Pacer::Pacer(const ModelConfig& config, int max_rows, double budget_seconds)
    : max_rows_(max_rows),
      budget_seconds_(budget_seconds),
      model_(model_cost(config, Quantization::none, KvType::f16)),
      layer_operations_(std::max(1.0, model_.layers.total())),
      head_cost_(model_.head.total() / layer_operations_) {}

double Pacer::row_cost(double position) const {
  // Attention multiplies floats, while the weights' products mostly use wider integer operations.
  constexpr double kFloatSlowness = 2;
  return 1 + kFloatSlowness * model_.attention_at(position).total() / layer_operations_;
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
    const int first = batch.positions[sequence.first_row];
    cost += cost_of_rows(first, sequence.row_count, 0);
    if (sequence.row_count > 1) continue;
    cost_of_decodes += cost_of_rows(first, 1, 1);
    ++decodes;
  }
  if (decodes > 0) decode_cost_ = cost_of_decodes / decodes;
  // A step with little prefill is bound by reading the weights, and says nothing of a row's cost.
  if (batch.rows() - decodes < kMinPrefillRows / 2) return;
  const double measured = seconds / cost;
  seconds_per_cost_ = seconds_per_cost_ == 0 ? measured : (seconds_per_cost_ + measured) / 2;
}

}  // namespace tokenmill
