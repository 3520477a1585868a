#include "tools/plan/split.h"

#include <algorithm>

#include "model/network.h"

namespace tokenmill {
namespace {

double matrix_values(const ModelConfig& config, const Shard& shard) {
  const Network network(config, with_one_expert(shard));
  double values = 0;
  for (const TensorSpec& spec : network.inventory.matrices) {
    const double copies = spec.is_expert ? shard.experts.count : 1;
    if (spec.is_quantizable()) values += copies * spec.rows.kept_size() * spec.columns.kept_size();
  }
  return values;
}

}  // namespace

Split split_of(const ModelConfig& config, const ShardPlan& plan, ParallelSizes sizes) {
  const Shard whole = whole_shard(config);
  const double all_values = matrix_values(config, whole);
  Split split{sizes, 0, 0, 0, 0};
  for (int rank = 0; rank < sizes.ranks(); ++rank) {
    Shard shard = plan.shard(rank);
    const double kv_share = 1.0 * shard.kv_heads.count / config.kv_heads;
    const auto raise = [](double& most, double share) { most = std::max(most, share); };
    raise(split.weight_memory_share, matrix_values(config, shard) / all_values);
    raise(split.cache_memory_share, kv_share * shard.layers.count / config.layers);
    if (!shard.is_first_stage()) continue;
    shard.layers = whole.layers;
    raise(split.weight_work_share, matrix_values(config, shard) / all_values);
    raise(split.cache_work_share, kv_share);
  }
  split.sums = 2 * config.layers + 1;
  split.row_bytes = 1.0 * sizeof(float) * config.hidden_size;
  split.logit_bytes = 1.0 * sizeof(float) * config.vocab_size;
  return split;
}

}  // namespace tokenmill
