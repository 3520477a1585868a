#include "backend/op_suite.h"
#include "cuda/checks/split_llama.h"

namespace tokenmill {
namespace {

void expect_what_one_gpu_gives(ParallelSizes sizes) {
  try {
    ThreadPool pool(1);
    make_backend(on_gpu(Quantization::none, {.index = sizes.ranks() - 1}).backend, pool);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const auto [tokens, logprobs] = SplitLlama({}, 3).answers();
  const auto busy = SplitLlama(sizes, 3).answers();
  EXPECT_EQ(busy.first, tokens);
  EXPECT_LT(relative_error(busy.second, logprobs), kModelError);
  EXPECT_TRUE(same_bits(SplitLlama(sizes, 1).answers().second, busy.second));
}

TEST(CudaRanks, TwoTensorRanksAgreeWithOneAndLoadChangesNoBit) {
  expect_what_one_gpu_gives({.tensor = 2});
}

TEST(CudaRanks, SoDoThreeWithUnequalShares) {
  expect_what_one_gpu_gives({.tensor = 3});
}

TEST(CudaRanks, SoDoTwoStagesOfTwoRanks) {
  expect_what_one_gpu_gives({.tensor = 2, .pipeline = 2});
}

}  // namespace
}  // namespace tokenmill
