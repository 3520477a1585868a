#include <deque>

#include "backend/op_suite.h"
#include "support/random_adapter.h"

namespace tokenmill {
namespace {

/// One product of one row, whose base is zero.
class CudaAdapters : public testing::Test {
 protected:
  static constexpr int kWidth = 16;

  CudaAdapters() {
    for (const TestBackend* backend : {&gpu_, &reference_}) {
      backend->ops->load_matrices(std::array{float_matrix(zeros_, kWidth)}, {});
      backend->ops->reserve_scratch(1);
      input_ = backend->buffer_of(normal_values(kWidth, 1), kWidth);
      output_ = backend->ops->allocate_buffer(1, kWidth);
    }
  }

  void fill(Adapter& adapter) {
    adapter.digest[0] = ++filled_;
    add_random_term(adapter, MatrixId{0}, Adapter::Use::product, kWidth, 2, kWidth, 1, random_);
  }

  double error_with(const Adapter& adapter) const {
    const Batch batch{.tokens = {0}, .positions = {0}, .adapters = {&adapter}};
    const auto result = [&](const TestBackend& backend) {
      backend.ops->begin_step(batch);
      backend.ops->linear({"", input_, 0, 1}, std::array{LinearOutput{{MatrixId{0}}, output_}});
      return backend.read(output_, 1);
    };
    return relative_error(result(gpu_), result(reference_));
  }

  TestBackend gpu_{&subjects().front()};
  TestBackend reference_{nullptr};
  std::vector<float> zeros_ = std::vector<float>(kWidth * kWidth);
  BufferId input_{};
  BufferId output_{};
  std::mt19937 random_{1};
  unsigned char filled_ = 0;
};

TEST_F(CudaAdapters, OneThatTakesAnothersAddressIsNotMistakenForIt) {
  std::optional<Adapter> place;
  for (int i = 0; i < 2; ++i) {
    fill(place.emplace(0));
    EXPECT_LT(error_with(*place), kSummationError) << i;
  }
}

TEST_F(CudaAdapters, MoreThanTheGpuKeepsTakeTurns) {
  std::deque<Adapter> adapters;
  for (int i = 0; i < 70; ++i) fill(adapters.emplace_back(0));
  for (size_t i = 0; i < adapters.size() + 10; ++i) {
    EXPECT_LT(error_with(adapters[i % adapters.size()]), kSummationError) << i;
  }
}

}  // namespace
}  // namespace tokenmill
