#include <array>
#include <complex>

#include "backend/attention_run.h"

namespace tokenmill {
namespace {

/// Grouped heads over three chunks.
constexpr AttentionCase kLongCase = {6, 2, 32, 530};
/// More heads than a tile has rows.
constexpr AttentionCase kManyHeads = {14, 1, 16, 40};
/// A window that spans up to three chunks, and leaves whole ones behind.
constexpr AttentionCase kLongWindow = {2, 1, 16, 830, 300};
/// One that lies within a block or two.
constexpr AttentionCase kShortWindow = {3, 1, 20, 290, 11};

constexpr std::array<AttentionCase, 10> kAttentionCases = {{
    kLongCase,
    kManyHeads,
    kLongWindow,
    kShortWindow,
    {2, 2, 20, 270},  // A size that fills no vector.
    {2, 1, 16, 20, 1},
    {.heads = 2, .kv_heads = 2, .head_dim = 64, .length = 35, .rotated_pairs = 0},
    {.heads = 2, .kv_heads = 2, .head_dim = 96, .length = 35, .rotated_pairs = 36},
    {.heads = 2,
     .kv_heads = 1,
     .head_dim = 128,
     .length = 50,
     .window = 32,
     .scale = 0.07F,
     .softcap = 2},
    {.heads = 2, .kv_heads = 1, .head_dim = 256, .length = 35, .rotated_pairs = 32, .gated = true},
}};

/// A head after its norm and rotation.
std::vector<double> plain_head(const AttentionCase& layout, AttentionRun::Input kind, int position,
                               int head) {
  const int dim = layout.head_dim;
  const float* given = AttentionRun::input(kind, position) + head * dim;
  const double size =
      std::sqrt(std::inner_product(given, given + dim, given, 0.0) / dim + AttentionRun::kEpsilon);
  const std::vector<float> weights = AttentionRun::norm_weights(kind, dim);
  std::vector<double> values(dim);
  for (int i = 0; i < dim; ++i) values[i] = given[i] / size * weights[i];
  const int pairs = layout.pairs();
  const std::vector<float> frequencies = AttentionRun::frequencies(pairs);
  for (int i = 0; i < pairs; ++i) {
    const auto turned =
        std::complex(values[i], values[pairs + i]) *
        std::polar<double>(AttentionRun::kMagnitude, static_cast<float>(position) * frequencies[i]);
    values[i] = turned.real();
    values[pairs + i] = turned.imag();
  }
  return values;
}

std::vector<float> plain_attention(const AttentionCase& layout) {
  const int dim = layout.head_dim;
  std::vector<float> result;
  for (int position = 0; position < layout.length; ++position) {
    for (int head = 0; head < layout.heads; ++head) {
      const int kv_head = head * layout.kv_heads / layout.heads;
      const auto query = plain_head(layout, AttentionRun::query, position, head);
      std::vector<double> sums(dim);
      double total = 0;
      for (int other = 0; other <= position; ++other) {
        if (layout.window != 0 && position - other >= layout.window) continue;
        const auto key = plain_head(layout, AttentionRun::key, other, kv_head);
        double score = std::inner_product(query.begin(), query.end(), key.begin(), 0.0) *
                       (layout.scale != 0 ? layout.scale : std::pow(dim, -0.5));
        if (layout.softcap != 0) score = std::tanh(score / layout.softcap) * layout.softcap;
        total += std::exp(score);
        const float* value = AttentionRun::input(AttentionRun::value, other) + kv_head * dim;
        for (int i = 0; i < dim; ++i) sums[i] += std::exp(score) * value[i];
      }
      const float* gates = AttentionRun::input(AttentionRun::gate, position) + head * dim;
      for (int i = 0; i < dim; ++i) {
        result.push_back(sums[i] / total / (layout.gated ? 1 + std::exp(-gates[i]) : 1));
      }
    }
  }
  return result;
}

TEST(ReferenceAttention, MatchesItsDefinition) {
  for (const AttentionCase& layout :
       {AttentionCase{4, 2, 8, 20}, AttentionCase{4, 2, 8, 40, 7, 0.9F, 1.5F, 3, true},
        AttentionCase{1, 1, 8, 20, 0, 0, 0, 0}}) {
    const auto actual = AttentionRun(nullptr, KvType::f16, layout, 1).attend({9, 1});
    EXPECT_LT(relative_error(actual, plain_attention(layout)), kSummationError) << layout.window;
  }
}

class AttentionTest : public testing::TestWithParam<std::tuple<const Subject*, KvType>> {
 protected:
  static AttentionRun make_run(const AttentionCase& layout, int threads) {
    return {std::get<0>(GetParam()), std::get<1>(GetParam()), layout, threads};
  }
};

TEST_P(AttentionTest, MatchesTheReference) {
  // A few times the rounding of one stored value: 2^-12 of it in fp16, 1/200 of a head in int8.
  const double tolerance = std::get<1>(GetParam()) == KvType::f16 ? 1e-3 : 2e-2;
  for (const AttentionCase& layout : kAttentionCases) {
    const auto expected = AttentionRun(nullptr, KvType::f16, layout, 1).attend({100});
    EXPECT_LT(relative_error(make_run(layout, 2).attend({100}), expected), tolerance)
        << layout.head_dim << " " << layout.window;
  }
}

TEST_P(AttentionTest, ChunkSizesAndThreadsChangeNoBit) {
  for (const AttentionCase& layout : kAttentionCases) {
    SCOPED_TRACE(testing::Message() << layout.head_dim << " " << layout.window);
    const std::vector<float> whole = make_run(layout, 1).attend({layout.length});
    EXPECT_TRUE(same_bits(make_run(layout, 4).attend({1}), whole));
    EXPECT_TRUE(same_bits(make_run(layout, 3).attend({7, 2, 33, 3}), whole));
    EXPECT_TRUE(same_bits(make_run(layout, 2).attend({255, 2}), whole));
  }
}

TEST_P(AttentionTest, ReadingASharedPrefixOnceChangesNoBit) {
  // Each window holds whole chunks at some of these positions, and begins in different ones.
  for (const AttentionCase& layout : {kLongCase, kLongWindow, AttentionCase{2, 1, 16, 1100, 700}}) {
    const size_t width = layout.heads * layout.head_dim;
    for (const int threads : {1, 3}) {
      AttentionRun run = make_run(layout, threads);
      const std::vector<float> whole = run.attend({300});
      for (const auto& [copies, step] : {std::pair{2, 1}, {7, 9}, {40, 1}, {12, 41}}) {
        std::vector<int> positions;
        std::vector<float> expected;
        for (int i = 0; i < copies; ++i) {
          positions.push_back(layout.length - 1 - i * 11 % copies * step);
          append(expected, std::span(whole).subspan(positions.back() * width, width));
        }
        EXPECT_TRUE(same_bits(run.attend_again(positions), expected))
            << layout.window << " " << copies;
      }
    }
  }
}

TEST_P(AttentionTest, WhatAPagesLastOwnerLeftChangesNoBit) {
  const std::vector<float> clean = make_run(kManyHeads, 1).attend({5});
  for (const float spoil : {NAN, INFINITY, -1e30F}) {
    AttentionRun run = make_run(kManyHeads, 1);
    run.attend({kManyHeads.length}, spoil);
    EXPECT_TRUE(same_bits(run.attend({5}), clean)) << spoil;
  }
}

TEST_P(AttentionTest, WhatAStateLeftInABlockChangesNoBit) {
  if (!std::get<0>(GetParam())->delta_rule) GTEST_SKIP() << "it keeps no recurrent state";
  for (const AttentionCase& layout : {kManyHeads, kShortWindow}) {
    AttentionRun run = make_run(layout, 1);
    run.spoil_blocks();
    EXPECT_TRUE(same_bits(run.attend({5, 1}), make_run(layout, 1).attend({5, 1})));
  }
}

TEST_P(AttentionTest, SlotsBeforeTheWindowChangeNoBit) {
  if (!std::get<0>(GetParam())->delta_rule) GTEST_SKIP() << "it keeps no recurrent state";
  // Nothing is stored before this position, so the first step's rows see NaN and the others none.
  constexpr int kFirst = 245;
  AttentionRun run = make_run(kShortWindow, 1);
  run.spoil_blocks();
  const std::vector<float> late = run.attend({kShortWindow.window - 1, 1, 4}, {}, kFirst);
  const std::vector<float> whole = make_run(kShortWindow, 1).attend({100});
  const size_t unseen = (kShortWindow.window - 1) * kShortWindow.heads * kShortWindow.head_dim;
  // Integers have no NaN, so there those rows are only wrong.
  const auto spoilt = std::span(late).first(unseen);
  if (std::get<1>(GetParam()) == KvType::f16) {
    EXPECT_TRUE(std::ranges::any_of(spoilt, [](float value) { return std::isnan(value); }));
  } else {
    EXPECT_FALSE(same_bits(spoilt, std::span(whole).last(late.size()).first(unseen)));
  }
  EXPECT_TRUE(
      same_bits(std::span(late).subspan(unseen), std::span(whole).last(late.size() - unseen)));
}

INSTANTIATE_TEST_SUITE_P(Ops, AttentionTest,
                         testing::Combine(testing::ValuesIn(each_subject()),
                                          testing::Values(KvType::f16, KvType::int8)),
                         [](const auto& each) {
                           return std::get<0>(each.param)->name +
                                  (std::get<1>(each.param) == KvType::f16 ? "_f16" : "_int8");
                         });

}  // namespace
}  // namespace tokenmill
