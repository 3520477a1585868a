#include <array>
#include <numeric>

#include "backend/op_suite.h"
#include "base/arithmetic.h"

namespace tokenmill {
namespace {

struct HeadLayout {
  int heads;
  int kv_heads;
  int head_dim;
  int length;
};

// Grouped heads over three chunks, a size that fills no vector, and more heads than a tile has
// rows.
constexpr std::array<HeadLayout, 3> kHeadLayouts = {
    {{6, 2, 32, 530}, {2, 2, 20, 270}, {14, 1, 16, 40}}};

/// One sequence, attended in steps of given sizes beside a second one that changes with them.
class AttentionRun {
 public:
  AttentionRun(const cpu::Kernels* kernels, KvType type, const HeadLayout& layout, int threads)
      : backend_(kernels, threads, type),
        layout_(layout),
        blocks_(2 * ceil_div(layout.length, kBlockTokens)) {
    Backend& ops = *backend_.ops;
    const int rows = layout.length + 1;
    ops.load_matrices({}, {});
    ops.reserve_scratch(rows);
    std::iota(blocks_.begin(), blocks_.end(), 0);
    std::shuffle(blocks_.begin(), blocks_.end(), std::mt19937(threads));
    const AttentionShape shape{2, layout.heads, layout.kv_heads, layout.head_dim};
    attention_ = {ops.allocate_kv_cache(shape, static_cast<int>(blocks_.size()), layout.length),
                  1,
                  ops.allocate_buffer(rows, query_width()),
                  ops.allocate_buffer(rows, kv_width()),
                  ops.allocate_buffer(rows, kv_width()),
                  ops.allocate_buffer(rows, layout.head_dim),
                  Norm{ops.load_vector(normal_values(layout.head_dim, 1)), 1e-5F},
                  Norm{ops.load_vector(normal_values(layout.head_dim, 2)), 1e-5F}};
    output_ = ops.allocate_buffer(rows, query_width());
    frequencies_ = ops.load_vector(normal_values(layout.head_dim / 2, 3));
  }

  /// The sizes repeat until the sequence ends. With `spoil`, every input is that value.
  std::vector<float> attend(const std::vector<int>& sizes, std::optional<float> spoil = {}) {
    std::vector<float> result;
    for (int done = 0, step = 0; done < layout_.length; ++step) {
      const int rows = std::min(sizes[step % sizes.size()], layout_.length - done);
      const std::span<float> output = run_step(make_batch(done, rows, step), spoil);
      result.insert(result.end(), output.begin(), output.end());
      done += rows;
    }
    return result;
  }

  /// Repeats the attended sequence's last positions as sequences of one row each, all on its
  /// blocks.
  std::vector<float> attend_last_again(int copies) {
    Batch batch;
    batch.tokens.resize(copies + 1);
    batch.positions.resize(copies + 1);
    std::iota(batch.positions.begin() + 1, batch.positions.end(), layout_.length - copies);
    batch.blocks = blocks_;
    for (int row = 0; row <= copies; ++row) {
      batch.sequences.push_back({row, 1, row == 0 ? 0 : static_cast<int>(blocks_.size()) / 2});
    }
    const std::span<float> output = run_step(batch, {});
    return {output.begin(), output.end()};
  }

 private:
  /// The output of every row but the first.
  std::span<float> run_step(const Batch& batch, std::optional<float> spoil) {
    Backend& ops = *backend_.ops;
    ops.begin_step(batch);
    fill(attention_.queries, query_width(), batch, 0, spoil);
    fill(attention_.keys, kv_width(), batch, 1, spoil);
    fill(attention_.values, kv_width(), batch, 2, spoil);
    ops.compute_rotations(frequencies_, 1.1F, attention_.rotations);
    ops.rotate_and_store(attention_);
    ops.attend(attention_, false, output_);
    return ops.read(output_, batch.rows()).subspan(query_width());
  }

  int query_width() const { return layout_.heads * layout_.head_dim; }
  int kv_width() const { return layout_.kv_heads * layout_.head_dim; }

  Batch make_batch(int done, int rows, int step) const {
    Batch batch;
    batch.positions.resize(rows + 1);
    batch.positions[0] = step;
    std::iota(batch.positions.begin() + 1, batch.positions.end(), done);
    batch.tokens.resize(rows + 1);
    batch.blocks = blocks_;
    batch.sequences = {{0, 1, 0}, {1, rows, static_cast<int>(blocks_.size()) / 2}};
    return batch;
  }

  void fill(BufferId buffer, int width, const Batch& batch, int kind,
            std::optional<float> spoil) const {
    static const std::vector<float> kNoise = normal_values(1 << 18, 4);
    std::vector<float> values;
    for (int row = 0; row < batch.rows(); ++row) {
      const float* first = &kNoise[(batch.positions[row] * 3 + kind) * 131 + (row == 0 ? 50 : 0)];
      values.insert(values.end(), first, first + width);
    }
    if (spoil) std::fill(values.begin(), values.end(), *spoil);
    backend_.ops->write(buffer, values);
  }

  TestBackend backend_;
  HeadLayout layout_;
  std::vector<BlockId> blocks_;
  Attention attention_{};
  BufferId output_{};
  VectorId frequencies_{};
};

class AttentionTest : public testing::TestWithParam<std::tuple<const cpu::Kernels*, KvType>> {
 protected:
  static AttentionRun make_run(const HeadLayout& layout, int threads) {
    return {std::get<0>(GetParam()), std::get<1>(GetParam()), layout, threads};
  }
};

TEST_P(AttentionTest, MatchesTheReference) {
  // A few times the rounding of one stored value: 2^-12 of it in fp16, 1/200 of a head in int8.
  const double tolerance = std::get<1>(GetParam()) == KvType::f16 ? 1e-3 : 2e-2;
  for (const HeadLayout& layout : kHeadLayouts) {
    const auto expected = AttentionRun(nullptr, KvType::f16, layout, 1).attend({100});
    EXPECT_LT(relative_error(make_run(layout, 2).attend({100}), expected), tolerance)
        << layout.head_dim;
  }
}

TEST_P(AttentionTest, ChunkSizesAndThreadsChangeNoBit) {
  for (const HeadLayout& layout : kHeadLayouts) {
    const std::vector<float> whole = make_run(layout, 1).attend({layout.length});
    EXPECT_TRUE(same_bits(make_run(layout, 4).attend({1}), whole));
    EXPECT_TRUE(same_bits(make_run(layout, 3).attend({7, 2, 33, 3}), whole));
    EXPECT_TRUE(same_bits(make_run(layout, 2).attend({255, 2}), whole));
  }
}

TEST_P(AttentionTest, ReadingASharedPrefixOnceChangesNoBit) {
  for (const int threads : {1, 3}) {
    AttentionRun run = make_run(kHeadLayouts[0], threads);
    const std::vector<float> whole = run.attend({300});
    for (const int copies : {2, 7, 40}) {
      const std::vector<float> shared = run.attend_last_again(copies);
      EXPECT_TRUE(same_bits(shared, std::span(whole).last(shared.size()))) << copies;
    }
  }
}

TEST_P(AttentionTest, WhatAPagesLastOwnerLeftChangesNoBit) {
  const HeadLayout& layout = kHeadLayouts[2];
  const std::vector<float> clean = make_run(layout, 1).attend({5});
  for (const float spoil : {NAN, INFINITY, -1e30F}) {
    AttentionRun run = make_run(layout, 1);
    run.attend({layout.length}, spoil);
    EXPECT_TRUE(same_bits(run.attend({5}), clean)) << spoil;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, AttentionTest,
                         testing::Combine(testing::ValuesIn(kernels_under_test()),
                                          testing::Values(KvType::f16, KvType::int8)),
                         [](const auto& each) {
                           return test_name(std::get<0>(each.param)->name) +
                                  (std::get<1>(each.param) == KvType::f16 ? "_f16" : "_int8");
                         });

}  // namespace
}  // namespace tokenmill
