#pragma once

#include "base/batch.h"
#include "model/cost.h"
#include "scheduler/scheduler.h"

namespace tokenmill {

/// Prefill gets this many rows however slow they are: fewer would make the products inefficient.
inline constexpr int kMinPrefillRows = 32;

/// Sizes steps so that a long prompt does not hold up the streams that are decoding. A row's cost
/// is modelled as growing linearly with the positions that it attends to, with more for its logits,
/// and the time per cost is measured.
class Pacer {
 public:
  /// A budget of zero leaves every step at `max_rows`.
  Pacer(const ModelConfig& config, int max_rows, double budget_seconds);

  int rows_for(const Demand& demand) const;
  void record(const Batch& batch, double seconds);

  /// Of `rows` rows from position `first`, some of which give logits. A first row without costs 1.
  double cost_of_rows(int first, int rows, int with_logits) const;

 private:
  double row_cost(double position) const;

  int max_rows_;
  double budget_seconds_;
  ModelCost model_;
  double layer_operations_;  ///< Of one row: the unit of cost.
  double head_cost_;
  double seconds_per_cost_ = 0;  ///< Zero until measured.
  double decode_cost_ = 1;       ///< Of one decode, on average, in the last step that had any.
};

}  // namespace tokenmill
