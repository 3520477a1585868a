#include "formats/tensor_views.h"

#include "model/checkpoint/checkpoint.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

/// Cuts and reorders the tensor, and compares that with its plain values.
void expect_views_agree(const Tensor& whole) {
  const std::vector<float> values = tensor_values(whole);
  const int64_t granule = column_granule(whole);
  const int64_t first = granule < whole.columns ? granule : 0;
  const std::vector<int64_t> picks = {20, 0, 1, 17, 9, 8};
  const Tensor view = select_rows(
      slice_columns(slice_rows(whole, 3, whole.rows - 3), first, whole.columns - first), picks);
  std::vector<float> expected;
  for (size_t i = 1; i < picks.size(); ++i) {
    const auto row = values.begin() + (3 + picks[i]) * whole.columns;
    expected.insert(expected.end(), row + first, row + whole.columns);
  }
  EXPECT_EQ(tensor_values(slice_rows(view, 1, std::ssize(picks) - 1)), expected);
}

TEST(TensorViews, ComposeInEveryQuantizedLayout) {
  for (const auto& entry : std::filesystem::directory_iterator(TOKENMILL_CHECKPOINTS)) {
    if (!exists(entry.path() / "config.json")) continue;
    SCOPED_TRACE(entry.path().string());
    const auto checkpoint = open_checkpoint(entry.path());
    const ModelConfig& config = checkpoint->config();
    const Tensor down = checkpoint->tensor("model.layers.0.mlp.down_proj.weight",
                                           config.hidden_size, config.intermediate_size);
    expect_views_agree(down);
    EXPECT_ERROR(slice_columns(down, 1, 32), "cannot be cut");
    expect_views_agree(
        checkpoint->tensor("model.embed_tokens.weight", config.vocab_size, config.hidden_size));
  }
}

TEST(TensorViews, ATransposedCopyOutlivesItsSource) {
  Tensor copy;
  {
    Tensor source = vector_tensor("", {0, 1, 2, 3, 4, 5});
    source.rows = 2;
    source.columns = 3;
    copy = transposed(slice_columns(source, 1, 2));
  }
  EXPECT_THAT(tensor_values(copy), testing::ElementsAre(1, 4, 2, 5));
}

}  // namespace
}  // namespace tokenmill
