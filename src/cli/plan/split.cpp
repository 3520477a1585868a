#include "cli/plan/split.h"

#include <algorithm>

namespace tokenmill {
namespace {

/// A shard's matrices, in rows of the residual's width.
double matrix_rows(const ModelConfig& config, const Shard& shard) {
  const DeltaShape delta = shard.delta(config);
  const double attention =
      (shard.heads.count * (config.attention_gate ? 3.0 : 2.0) + shard.kv_heads.count * 2.0) *
      config.head_dim;
  const double recurrent = delta.channels() + 2.0 * delta.value_heads * delta.value_dim;
  const double mlp = shard.inner.count * (config.gated_mlp ? 3.0 : 2.0);
  const double experts = 3.0 * shard.experts.count * config.experts.intermediate_size;
  double rows = shard.vocabulary.count * (config.tied_embeddings ? 1.0 : 2.0);
  for (int layer = shard.layers.first; layer < shard.layers.end(); ++layer) {
    const LayerSpec spec = config.layer(layer);
    rows += spec.mixer == LayerSpec::Mixer::attention ? attention : recurrent;
    rows += spec.experts ? experts : mlp;
  }
  return rows;
}

}  // namespace

Split split_of(const ModelConfig& config, const ShardPlan& plan, ParallelSizes sizes) {
  const Shard whole = whole_shard(config);
  const double all_rows = matrix_rows(config, whole);
  Split split{sizes, 0, 0, 0, 0};
  for (int rank = 0; rank < sizes.ranks(); ++rank) {
    Shard shard = plan.shard(rank);
    const double kv_share = 1.0 * shard.kv_heads.count / config.kv_heads;
    const auto raise = [](double& most, double share) { most = std::max(most, share); };
    raise(split.weight_memory_share, matrix_rows(config, shard) / all_rows);
    raise(split.cache_memory_share, kv_share * shard.layers.count / config.layers);
    if (!shard.is_first_stage()) continue;
    shard.layers = whole.layers;
    raise(split.weight_work_share, matrix_rows(config, shard) / all_rows);
    raise(split.cache_work_share, kv_share);
  }
  split.sums = 2 * config.layers + 1;
  split.row_bytes = 1.0 * sizeof(float) * config.hidden_size;
  split.logit_bytes = 1.0 * sizeof(float) * config.vocab_size;
  return split;
}

}  // namespace tokenmill
