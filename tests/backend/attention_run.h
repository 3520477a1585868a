#pragma once

#include "backend/op_suite.h"

namespace tokenmill {

struct AttentionCase {
  int heads;
  int kv_heads;
  int head_dim;
  int length;
  int window = 0;
  float scale = 0;
  float softcap = 0;
  std::optional<int> rotated_pairs;
  bool gated = false;
  bool is_latent = false;
  int ahead = 0;
  std::pair<int, int> span = {0, 0};  ///< The positions whose horizon is the last of them.

  int horizon(int position) const {
    return position >= span.first && position < span.second ? span.second - 1 : position;
  }

  int pairs() const { return rotated_pairs.value_or(head_dim / 2); }
};

/// One sequence, attended in steps of given sizes beside a second one that changes with them. The
/// layer is in the second of two groups, and no table lists a block that it has no need of.
class AttentionRun {
 public:
  enum Input { query, key, value, gate };
  static constexpr float kEpsilon = 1e-5F;
  static constexpr float kMagnitude = 1.1F;

  static const float* input(Input kind, int position) {
    static const std::vector<float> kNoise = normal_values(1 << 18, 4);
    return &kNoise[(position * 4 + kind) * 53];
  }

  static std::vector<float> norm_weights(Input kind, int dim) {
    return normal_values(dim, 1 + kind);
  }
  static std::vector<float> frequencies(int pairs) { return normal_values(pairs, 3); }

  AttentionRun(const Subject* subject, KvType type, const AttentionCase& layout, int threads)
      : backend_(subject, threads, type), layout_(layout), blocks_(2 * blocks_for(layout.length)) {
    Backend& ops = *backend_.ops;
    const int rows = layout.length + 1;
    ops.load_matrices({}, {});
    ops.reserve_scratch(rows);
    std::iota(blocks_.begin(), blocks_.end(), 0);
    std::shuffle(blocks_.begin(), blocks_.end(), std::mt19937(threads));
    AttentionShape shape{2, layout.heads, layout.kv_heads, layout.head_dim, 2};
    shape.is_latent = layout.is_latent;
    if (subject == nullptr || subject->delta_rule) {
      // Matrices that fill a block, for spoil_blocks().
      const auto heads = static_cast<int>(ops.kv_block_bytes(shape) / (sizeof(float) * 2 * 16) + 1);
      shape.recurrent_layers = 1;
      shape.recurrent = delta_ = {heads, heads, 2, 16, 2};
      state_blocks_ = ops.state_blocks(shape);
    }
    const auto norm = [&](Input kind) {
      return Norm{ops.load_vector(norm_weights(kind, layout.head_dim)), kEpsilon};
    };
    attention_ = {.cache = ops.allocate_kv_cache(
                      shape, static_cast<int>(blocks_.size()) + state_blocks_, layout.length),
                  .layer = 1,
                  .queries = ops.allocate_buffer(rows, query_width()),
                  .keys = ops.allocate_buffer(rows, kv_width()),
                  .values = ops.allocate_buffer(rows, kv_width()),
                  .rotations = layout.pairs() > 0 ? ops.allocate_buffer(rows, 2 * layout.pairs())
                                                  : BufferId{},
                  .query_norm = norm(query),
                  .key_norm = norm(key),
                  .rotated_pairs = layout.rotated_pairs,
                  .group = 1,
                  .window = layout.window,
                  .scale = layout.scale,
                  .softcap = layout.softcap,
                  .ahead = layout.ahead};
    if (layout.gated) attention_.gates = ops.allocate_buffer(rows, query_width());
    output_ = ops.allocate_buffer(rows, query_width());
    frequencies_ = ops.load_vector(frequencies(layout.pairs()));
  }

  /// The sizes repeat from `first` until the sequence ends. With `spoil`, every input is that
  /// value.
  std::vector<float> attend(const std::vector<int>& sizes, std::optional<float> spoil = {},
                            int first = 0) {
    std::vector<float> result;
    for (int done = first, step = 0; done < layout_.length; ++step) {
      const int rows = std::min(sizes[step % sizes.size()], layout_.length - done);
      Batch batch;
      add_sequence(batch, step, 1, 0);
      add_sequence(batch, done, rows, 1);
      append(result, run_step(batch, spoil));
      done += rows;
    }
    return result;
  }

  /// Repeats positions of the attended sequence as sequences of one row each, all on its blocks.
  std::vector<float> attend_again(std::span<const int> positions) {
    Batch batch;
    add_sequence(batch, 0, 1, 0);
    for (const int position : positions) add_sequence(batch, position, 1, 1);
    const std::span<float> output = run_step(batch, {});
    return {output.begin(), output.end()};
  }

  /// Makes each block in turn the first of a recurrent state that is all NaN.
  void spoil_blocks() {
    Backend& ops = *backend_.ops;
    const std::vector<float> nans(2 * delta_.channels(), NAN);
    const auto row = [&](int width) {
      return backend_.buffer_of(std::span(nans).first(width), width);
    };
    const auto vector = [&](int size) { return ops.load_vector(std::span(nans).first(size)); };
    const int heads = delta_.value_heads;
    const DeltaRule layer{attention_.cache,
                          0,
                          row(delta_.channels()),
                          row(16 * heads),
                          row(heads),
                          row(heads),
                          vector(heads),
                          vector(heads),
                          vector(2 * delta_.channels()),
                          {vector(16), kEpsilon}};
    const BufferId output = row(16 * heads);
    Batch batch{{0}, {0}, {{0, 1, 0, {2, 2, 0, 1}}}, {kNoBlock, kNoBlock}};
    for (int i = 0; i < state_blocks_; ++i) batch.blocks.push_back(blocks_.size() + i);
    for (const BlockId block : blocks_) {
      batch.blocks[2] = block;
      ops.begin_step(batch);
      ops.delta_rule(layer, output);
      ops.read(output, 1);
    }
  }

 private:
  int query_width() const { return layout_.heads * layout_.head_dim; }
  int kv_width() const { return layout_.kv_heads * layout_.head_dim; }

  void add_sequence(Batch& batch, int first, int rows, int owner) const {
    batch.sequences.push_back({batch.rows(), rows, static_cast<int>(batch.blocks.size())});
    for (int i = 0; i < rows; ++i) {
      batch.positions.push_back(first + i);
      if (layout_.ahead != 0) batch.horizons.push_back(layout_.horizon(first + i));
    }
    batch.tokens.resize(batch.positions.size());
    batch.blocks.insert(batch.blocks.end(), blocks_for(first + rows), kNoBlock);
    for (int i = 0; i < blocks_for(layout_.horizon(first + rows - 1) + 1); ++i) {
      const bool passed =
          layout_.window != 0 && (i + 1) * kBlockTokens <= first + 1 - layout_.window;
      batch.blocks.push_back(passed ? kNoBlock : blocks_[owner * blocks_.size() / 2 + i]);
    }
  }

  /// The output of every row but the first.
  std::span<float> run_step(const Batch& batch, std::optional<float> spoil) {
    Backend& ops = *backend_.ops;
    const auto fill = [&](BufferId buffer, int width, Input kind) {
      std::vector<float> values;
      for (int row = 0; row < batch.rows(); ++row) {
        append(values, std::span(input(kind, batch.positions[row]) + (row == 0 ? 20 : 0), width));
      }
      if (spoil) std::ranges::fill(values, *spoil);
      ops.write(buffer, values);
    };
    ops.begin_step(batch);
    fill(attention_.queries, query_width(), query);
    fill(attention_.keys, kv_width(), key);
    fill(attention_.values, kv_width(), value);
    if (attention_.gates) fill(*attention_.gates, query_width(), gate);
    if (layout_.pairs() > 0) ops.compute_rotations(frequencies_, kMagnitude, attention_.rotations);
    ops.rotate_and_store(attention_);
    ops.attend(attention_, false, output_);
    return ops.read(output_, batch.rows()).subspan(query_width());
  }

  TestBackend backend_;
  AttentionCase layout_;
  std::vector<BlockId> blocks_;
  RecurrentShape delta_;
  int state_blocks_ = 0;
  Attention attention_{};
  BufferId output_{};
  VectorId frequencies_{};
};

}  // namespace tokenmill
