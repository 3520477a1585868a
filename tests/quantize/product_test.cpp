#include "quantize/algebra/product.h"

#include <gtest/gtest.h>

#include "quantize/samples.h"

namespace tokenmill::quantize {
namespace {

TEST(Product, MatchesPlainSumsAtAwkwardSizes) {
  ThreadPool pool(2);
  for (const auto& [rows, depth, outputs] :
       {std::array{1, 1, 1}, {73, 33, 17}, {5, 801, 70}, {3, 20, 790}}) {
    const Matrix inputs = normal_matrix(rows, depth, 1);
    const Matrix weights = normal_matrix(outputs, depth, 2);
    const Matrix by_rows = product(inputs, Panels::of_rows(weights), pool);
    const Matrix by_columns = product(inputs, Panels::of_columns(transposed(weights)), pool);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < outputs; ++i) {
        ASSERT_NEAR(by_rows[row][i], dot(inputs.view().row(row), weights.view().row(i)), 2e-4);
        ASSERT_EQ(by_rows[row][i], by_columns[row][i]);
      }
    }
  }
}

TEST(Product, TheFactorOfAGramMatrixGivesItBack) {
  constexpr int kWidth = 203;
  ThreadPool pool(2);
  const Matrix x = normal_matrix(400, kWidth, 3);
  Matrix factor(kWidth, kWidth);
  add_gram(x, 1, factor, pool);
  ASSERT_TRUE(reverse_cholesky(factor, pool));
  const Matrix x_columns = transposed(x);
  const Matrix factor_columns = transposed(factor);
  for (int i = 0; i < kWidth; ++i) {
    for (int j = 0; j <= i; ++j) {
      ASSERT_NEAR(
          dot(factor_columns.view().row(i).subspan(i), factor_columns.view().row(j).subspan(i)),
          dot(x_columns.view().row(i), x_columns.view().row(j)), 1e-3);
    }
  }
  Matrix singular(2, 2);
  EXPECT_FALSE(reverse_cholesky(singular, pool));
}

}  // namespace
}  // namespace tokenmill::quantize
