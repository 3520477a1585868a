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
          .recurrent_heads = {0, config.recurrent.key_heads},
          .inner = {0, config.intermediate_size},
          .experts = {0, config.experts.count},
          .shared_inner = {0, config.mixture.shared_size}};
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
                                    {"recurrent heads", shard.recurrent_heads},
                                    {"MLP columns", shard.inner},
                                    {"experts", shard.experts},
                                    {"shared expert's columns", shard.shared_inner},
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
  const RecurrentShape& state = config_.recurrent;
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
  const int recurrent = granule_of(&Shard::recurrent_heads);
  const int inner = granule_of(&Shard::inner);
  head_unit_ = 1;
  for (int layer = 0; layer < config_.layers; ++layer) {
    const int width =
        config_.latent.rank > 0 ? config_.latent.value_dim : config_.head_dim_of(layer);
    head_unit_ = std::lcm(head_unit_, unit_of(attention, width));
    // A layer with more KV heads than the others keeps each one's query heads together.
    const int kv_heads = config_.kv_heads_of(layer);
    if (kv_heads != config_.kv_heads) head_unit_ = std::lcm(head_unit_, config_.heads / kv_heads);
  }
  kv_head_unit_ = unit_of(head_unit_, config_.heads / config_.kv_heads);
  if (const int shared = granule_of(&Shard::shared_inner); shared > 0) {
    shared_unit_ = std::lcm(shared, kCutBlock);
  }
  if (inner > 0) inner_unit_ = std::lcm(inner, kCutBlock);
  if (recurrent == 0) return;
  // Tiled heads are cut once in each tile.
  const int together = state.tiled_heads ? 1 : state.value_heads / state.key_heads;
  recurrent_unit_ = unit_of(recurrent, together * state.value_dim);
  if (state.key_heads % recurrent_unit_ != 0) recurrent_unit_ = state.key_heads;
  if (state.kind == RecurrentShape::Kind::mamba2 &&
      state.key_heads / recurrent_unit_ < sizes_.tensor) {
    recurrent_unit_ = 0;
  }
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
  limit(units(config_.recurrent.key_heads, recurrent_unit_), config_.recurrent.key_heads,
        "recurrent heads");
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
    if (recurrent_unit_ > 0) {
      shard.recurrent_heads = deal(config_.recurrent.key_heads, recurrent_unit_, parts, member);
    }
    shard.shared_inner = deal(config_.mixture.shared_size, shared_unit_, parts, member);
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
