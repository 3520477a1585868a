// Attention that sees later positions, against the reference. Transformers judges the reference, in
// tests/python/test_text_encoders.py.

#include "backend/op_suite.h"

namespace tokenmill {
namespace {

struct LookAhead {
  static constexpr int kHeads = 4;
  static constexpr int kKvHeads = 2;
  static constexpr int kDim = 24;
  static constexpr int kLength = 530;

  int window = 0;
  int ahead = kAllAhead;
  /// Rows in this range see to its end, and the others only themselves and the past.
  std::pair<int, int> span = {0, kLength};

  /// One sequence, whose rows are cut into runs of `step` on the same blocks.
  std::vector<float> run(const Subject* subject, KvType type, int step, int threads) const {
    const TestBackend backend(subject, threads, type);
    Backend& ops = *backend.ops;
    ops.load_matrices({}, {});
    ops.reserve_scratch(kLength);
    const auto noise = [&](int heads, int seed) {
      return backend.buffer_of(normal_values(kLength * heads * kDim, seed), heads * kDim);
    };
    const Attention op = {
        .cache = ops.allocate_kv_cache({1, kHeads, kKvHeads, kDim}, blocks_for(kLength), kLength),
        .layer = 0,
        .queries = noise(kHeads, 1),
        .keys = noise(kKvHeads, 2),
        .values = noise(kKvHeads, 3),
        .rotated_pairs = 0,
        .window = window,
        .ahead = ahead};
    const BufferId output = ops.allocate_buffer(kLength, kHeads * kDim);
    Batch batch;
    batch.tokens.resize(kLength);
    for (int row = 0; row < kLength; ++row) {
      batch.positions.push_back(row);
      batch.horizons.push_back(row >= span.first && row < span.second ? span.second - 1 : row);
      if (row % step == 0) batch.sequences.push_back({row, std::min(step, kLength - row), 0});
      if (row % kBlockTokens == 0) batch.blocks.push_back((kLength - 1 - row) / kBlockTokens);
    }
    ops.begin_step(batch);
    ops.rotate_and_store(op);
    ops.attend(op, false, output);
    return backend.read(output, kLength);
  }
};

class LookAheadTest : public testing::TestWithParam<const Subject*> {};

TEST_P(LookAheadTest, MatchesTheReferenceHoweverRowsAreCut) {
  for (const LookAhead& mask :
       {LookAhead{}, LookAhead{65, 64}, LookAhead{100, kAllAhead, {230, 515}}}) {
    const auto expected = mask.run(nullptr, KvType::f32, LookAhead::kLength, 1);
    for (const auto& [type, tolerance] : {std::pair{KvType::f32, 1e-5}, {KvType::int8, 2e-2}}) {
      const auto whole = mask.run(GetParam(), type, LookAhead::kLength, 1);
      EXPECT_LT(relative_error(whole, expected), tolerance) << mask.window;
      EXPECT_TRUE(same_bits(mask.run(GetParam(), type, 1, 3), whole)) << mask.window;
    }
  }
}

TEST_P(LookAheadTest, ARowThatIsItsOwnHorizonIsCausal) {
  EXPECT_TRUE(same_bits(LookAhead{.span = {0, 0}}.run(GetParam(), KvType::f16, 200, 2),
                        LookAhead{.ahead = 0}.run(GetParam(), KvType::f16, 530, 1)));
}

INSTANTIATE_TEST_SUITE_P(Ops, LookAheadTest, testing::ValuesIn(each_subject()), subject_name);

}  // namespace
}  // namespace tokenmill
