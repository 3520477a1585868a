#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cuda/self_check/probe.h"
#include "base/error.h"
#include "base/solo_batch.h"

namespace tokenmill::cuda {
namespace {

/// More than a decode step may have. They follow a history, and cross the first chunk's end.
constexpr int kProbedRows = 20;
constexpr int kHistory = 245;
constexpr int kProbedContext = kHistory + kProbedRows;
constexpr int kProbeHidden = 32;

/// A crowd's sequences have the same blocks, to which they write the same values.
Batch attention_batch(int first, const Probe::Step& step) {
  Batch batch = batch_of_rows(step.rows);
  batch.blocks.resize(blocks_for(kProbedContext));
  std::iota(batch.blocks.begin(), batch.blocks.end(), 0);
  for (int row = 0; row < step.rows; ++row) {
    batch.positions.push_back(first + (step.is_crowd ? row % kProbedRows : row));
    if (step.is_crowd || row == 0)
      batch.sequences.push_back({row, step.is_crowd ? 1 : step.rows, 0});
  }
  return batch;
}

/// From the product that makes queries, keys and values, since that is finished as they are stored.
Probe::Run prepare_attention(const AttentionShape& shape, int crowd, Backend& ops) {
  const int most_rows = std::max(kHistory, crowd);
  const int dim = shape.head_dim;
  const int pairs = shape.is_latent ? std::min(dim / 4, 32) : dim / 2;
  std::vector<MatrixSource> matrices;
  std::vector<LinearOutput> outputs;
  for (int i = 0; i < (shape.is_latent ? 2 : 3); ++i) {
    const int width = (i == 0 ? shape.heads : 1) * dim;
    matrices.push_back(probe_matrix(
        probe_noise(width * kProbeHidden, i, 1 / std::sqrt(1.0F * kProbeHidden)), kProbeHidden));
    outputs.push_back({{MatrixId{i}}, ops.allocate_buffer(most_rows, width)});
  }
  ops.load_matrices(matrices, std::nullopt);
  ops.reserve_scratch(most_rows);
  const Attention op{
      .cache = ops.allocate_kv_cache(shape, blocks_for(kProbedContext), kProbedContext),
      .layer = 0,
      .queries = outputs[0].buffer,
      .keys = outputs[1].buffer,
      .values = outputs.back().buffer,
      .rotations = ops.allocate_buffer(most_rows, 2 * pairs),
      .rotated_pairs = pairs,
      .first_rotated = dim - 2 * pairs,
      .adjacent_pairs = shape.is_latent};
  const VectorId frequencies = ops.load_vector(probe_noise(pairs, 4, 0.1F));
  const BufferId input = ops.allocate_buffer(most_rows, kProbeHidden);
  const BufferId result = ops.allocate_buffer(most_rows, shape.heads * dim);
  const auto store = [=, &ops](const Batch& batch) {
    ops.begin_step(batch);
    ops.compute_rotations(frequencies, 1, op.rotations);
    ops.linear({"self-check", input, 0, batch.rows()}, outputs);
    ops.rotate_and_store(op);
  };
  const Batch history = attention_batch(0, {0, kHistory});
  ops.write(input, probe_noise(kHistory * kProbeHidden, 5));
  store(history);
  ops.read(input, 1);  // Before its batch ends.
  return [=, &ops, values = probe_noise(kProbedRows * kProbeHidden, 6),
          batch = Batch()](const Probe::Step& step) mutable {
    write_rows(ops, input, values, kProbeHidden, step);
    store(batch = attention_batch(kHistory + step.first, step));
    ops.attend(op, false, result);
    return std::vector{result};
  };
}

Probe::Run prepare_recurrence(const RecurrentShape& shape, Backend& ops) {
  const AttentionShape blocks{1, 1, 1, 64, 1, 1, shape};
  ops.load_matrices(std::array{probe_matrix({1}, 1)}, std::nullopt);
  ops.reserve_scratch(kProbedRows);
  SoloBatch batches({{0}, ops.state_blocks(blocks)}, kProbedRows, kProbedRows);
  const KvCacheId cache = ops.allocate_kv_cache(blocks, batches.blocks(), kProbedRows);
  return
      [=, &ops, layer = RecurrenceProbe(ops, shape, kProbedRows)](const Probe::Step& step) mutable {
        layer.write(step);
        ops.begin_step(batches.next(std::vector<TokenId>(step.rows), step.first, step.rows));
        return std::vector{layer.run(cache, 0)};
      };
}

}  // namespace

RecurrenceProbe::RecurrenceProbe(Backend& ops, const RecurrentShape& shape, int rows)
    : ops_(ops),
      kind_(shape.kind),
      widths_{shape.channels(), shape.values(), shape.value_heads, shape.value_heads},
      result_(ops.allocate_buffer(rows, shape.values())),
      taps_(ops.load_vector(probe_noise(shape.channels() * shape.conv_width, 7, 0.5F))),
      rates_(ops.load_vector(std::vector(shape.value_heads, -0.1F))),
      by_head_(ops.load_vector(probe_noise(shape.value_heads, 8))),
      norm_{ops.load_vector(probe_noise(shape.value_dim, 9)), 1e-5F} {
  for (size_t i = 0; i < widths_.size(); ++i) inputs_[i] = ops.allocate_buffer(rows, widths_[i]);
}

void RecurrenceProbe::write(const Probe::Step& step) const {
  for (size_t i = 0; i < widths_.size(); ++i) {
    write_rows(ops_, inputs_[i], probe_noise(kProbedRows * widths_[i], i), widths_[i], step);
  }
}

BufferId RecurrenceProbe::run(KvCacheId cache, int layer) const {
  const auto [channels, gates, strengths, decays] = inputs_;
  const Convolution convolution{cache, layer, channels, taps_};
  if (kind_ == RecurrentShape::Kind::convolution) {
    ops_.convolve(convolution, result_);
  } else if (kind_ == RecurrentShape::Kind::mamba2) {
    ops_.state_space({convolution, decays, rates_, by_head_, by_head_}, result_);
  } else {
    ops_.delta_rule(
        {cache, layer, channels, gates, strengths, decays, rates_, by_head_, taps_, norm_},
        result_);
  }
  return result_;
}

Probe attention_probe(HeadLayout layout, bool is_latent, KvType kv_type, int multiprocessors) {
  // A tile has at most 16 query heads, all of one KV head.
  const AttentionShape shape{.layers = 1,
                             .heads = std::min(layout.heads / layout.kv_heads, 16),
                             .kv_heads = 1,
                             .head_dim = layout.head_dim,
                             .is_latent = is_latent};
  // So many keep the GPU busy without splitting any context over blocks.
  const int crowd = 10 * multiprocessors;
  const bool is_int8 = kv_type == KvType::int8;
  return {fmt::format("{}attention with {} heads of {} for each {}-bit KV head",
                      is_latent ? "latent " : "", shape.heads, shape.head_dim, is_int8 ? 8 : 16),
          is_int8 ? 0.08 : 0.02,
          kProbedRows,
          {{0, 1}, {9, 5}, {kProbedRows - 1, 1}, {0, crowd, true}},
          std::bind_front(prepare_attention, shape, crowd)};
}

Probe recurrence_probe(RecurrentShape shape) {
  if (shape.key_heads > 0) {
    shape.value_heads = std::min(shape.value_heads / shape.key_heads, 2);
    shape.key_heads = 1;
  }
  constexpr std::array kNames = {"the delta rule", "Mamba-2", "short convolution"};
  return {fmt::format("{} with {} keys and {} values a head", kNames[static_cast<int>(shape.kind)],
                      shape.key_dim, shape.value_dim),
          0.01,
          kProbedRows,
          {{0, 1}, {1, 1}, {2, 5}, {7, kProbedRows - 7}},
          std::bind_front(prepare_recurrence, shape)};
}

}  // namespace tokenmill::cuda
