#include "model/shard.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/tensor_views.h"
#include "model/network.h"

namespace tokenmill {
namespace {

/// The block in which weights and activations are rounded. Also a whole number of panels.
constexpr int kCutBlock = 32;

/// Share `index` of `parts`, in whole units. The smaller shares come first, because rank 0 also
/// samples and serves.
Slice deal(int total, int unit, int parts, int index) {
  if (unit == 0) return {};
  const auto start = [&](int share) {
    return static_cast<int>(
        std::min<int64_t>(total, int64_t{ceil_div(total, unit)} * share / parts * unit));
  };
  return {start(index), start(index + 1) - start(index)};
}

/// The fewest things of this width that fill whole granules.
int unit_of(int granule, int width) {
  return granule / std::gcd(granule, width);
}

}  // namespace

Shard whole_shard(const ModelConfig& config) {
  return {.layers = {0, config.layers},
          .vocabulary = {0, config.vocab_size},
          .heads = {0, config.heads},
          .kv_heads = {0, config.kv_heads},
          .delta_heads = {0, config.delta.key_heads},
          .inner = {0, config.intermediate_size},
          .experts = {0, config.experts.count}};
}

Shard layer_shard(const ModelConfig& config, int layer) {
  Shard shard = whole_shard(config);
  shard.layers = {layer, 1};
  shard.vocabulary = {};
  return shard;
}

std::string describe(const Shard& shard) {
  std::string text;
  for (const auto& [name, slice] : {std::pair{"layers", shard.layers},
                                    {"heads", shard.heads},
                                    {"KV heads", shard.kv_heads},
                                    {"recurrent heads", shard.delta_heads},
                                    {"MLP columns", shard.inner},
                                    {"experts", shard.experts},
                                    {"tokens", shard.vocabulary}}) {
    if (slice.count == 0) continue;
    text += fmt::format("{}{} {}-{}", text.empty() ? "" : ", ", name, slice.first, slice.end() - 1);
  }
  return text;
}

ShardPlan::ShardPlan(const Checkpoint& checkpoint, bool rounded, ParallelSizes sizes)
    : config_(checkpoint.config()), sizes_(sizes) {
  if (sizes.pipeline > config_.layers) {
    fail<UsageError>("--pipeline-parallel-size {} cannot work: each stage needs a layer; use {}",
                     sizes.pipeline,
                     config_.layers == 1 ? "1" : fmt::format("1 to {}", config_.layers));
  }
  if (sizes.tensor == 1) return;
  find_units(checkpoint, rounded);
  check_tensor_size();
}

/// Only the matrices that end a block are cut by columns, along which quantization runs.
void ShardPlan::find_units(const Checkpoint& checkpoint, bool rounded) {
  const DeltaShape& delta = config_.delta;
  const std::vector<TensorSpec> tensors = model_tensors(config_);
  const auto granule_of = [&](Slice Shard::* part) {
    int granule = 0;
    for (const TensorSpec& spec : tensors) {
      if (spec.kind == TensorSpec::Kind::vector || spec.columns.divided_as != part) continue;
      const int columns = spec.columns.size;
      int64_t own = column_granule(checkpoint.tensor(spec.name, spec.rows.size, columns));
      if (rounded && columns % kCutBlock == 0) own = std::lcm<int64_t>(own, kCutBlock);
      own = std::lcm<int64_t>(own, std::max(granule, 1));
      granule = static_cast<int>(std::min<int64_t>(own, columns));
    }
    return granule;
  };
  const int attention = std::max(granule_of(&Shard::heads), 1);
  const int recurrent = granule_of(&Shard::delta_heads);
  const int inner = granule_of(&Shard::inner);
  head_unit_ = unit_of(attention, config_.head_dim);
  kv_head_unit_ = unit_of(attention, config_.heads / config_.kv_heads * config_.head_dim);
  if (inner > 0) inner_unit_ = std::lcm(inner, kCutBlock);
  if (recurrent == 0) return;
  // Tiled heads are cut once in each tile.
  const int together = delta.tiled_heads ? 1 : delta.value_heads / delta.key_heads;
  delta_unit_ = unit_of(recurrent, together * delta.value_dim);
  if (delta.key_heads % delta_unit_ != 0) delta_unit_ = delta.key_heads;
}

void ShardPlan::check_tensor_size() const {
  int most = sizes_.tensor;
  std::string cause;
  const auto limit = [&](int parts, int total, std::string_view what) {
    if (parts == 0 || parts >= most) return;
    most = parts;
    cause = fmt::format("the model's {} {} can be cut into {} at most", total, what, parts);
    if (parts < total) cause += ", in whole blocks";
  };
  const auto units = [](int total, int unit) { return unit == 0 ? 0 : ceil_div(total, unit); };
  const int kv_heads = config_.kv_heads;
  limit(kv_head_unit_ == 1 ? kv_heads * units(config_.heads / kv_heads, head_unit_)
                           : units(kv_heads, kv_head_unit_),
        config_.heads, "attention heads");
  limit(units(config_.delta.key_heads, delta_unit_), config_.delta.key_heads, "recurrent heads");
  limit(units(config_.intermediate_size, inner_unit_), config_.intermediate_size, "MLP columns");
  limit(config_.experts.count, config_.experts.count, "experts");
  limit(units(config_.vocab_size, kCutBlock), config_.vocab_size, "tokens");
  if (most == sizes_.tensor) return;
  fail<UsageError>("--tensor-parallel-size {} cannot work: {}; use {}, or --pipeline-parallel-size",
                   sizes_.tensor, cause, most == 1 ? "1" : fmt::format("1 to {}", most));
}

Shard ShardPlan::shard(int rank) const {
  Shard shard = whole_shard(config_);
  shard.layers = deal(config_.layers, 1, sizes_.pipeline, sizes_.stage_of(rank));
  if (const int parts = sizes_.tensor; parts > 1) {
    const int member = sizes_.member_of(rank);
    deal_heads(member, shard);
    shard.vocabulary = deal(config_.vocab_size, kCutBlock, parts, member);
    shard.delta_heads = deal(config_.delta.key_heads, delta_unit_, parts, member);
    shard.inner = deal(config_.intermediate_size, inner_unit_, parts, member);
    shard.experts = deal(config_.experts.count, 1, parts, member);
  }
  if (!shard.is_first_stage()) shard.vocabulary = {};
  return shard;
}

void ShardPlan::deal_heads(int member, Shard& shard) const {
  const int kv_heads = config_.kv_heads;
  const int group = config_.heads / kv_heads;
  if (sizes_.tensor <= kv_heads) {
    shard.kv_heads = deal(kv_heads, kv_head_unit_, sizes_.tensor, member);
    shard.heads = {shard.kv_heads.first * group, shard.kv_heads.count * group};
    return;
  }
  for (int kv_head = 0; kv_head < kv_heads; ++kv_head) {
    const Slice holders = deal(sizes_.tensor, 1, kv_heads, kv_head);
    if (!holders.contains(member)) continue;
    shard.kv_heads = {kv_head, 1};
    shard.heads = deal(group, head_unit_, holders.count, member - holders.first);
    shard.heads.first += kv_head * group;
  }
}

}  // namespace tokenmill
