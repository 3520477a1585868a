#include <deque>

#include "backend/op_suite.h"
#include "cuda/checks/served_model.h"
#include "model/adapter/load_adapter.h"
#include "model/network.h"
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

/// Its adapter has a term for the embeddings and for every other matrix, or it has none.
Request adapted_request(const ModelConfig& config, int text, int rank) {
  Request request = test_request(text, 7 + text, 6);
  request.sampling.logprobs = 0;
  if (rank == 0) return request;
  const auto adapter = std::make_shared<Adapter>(adapter_layout(config));
  adapter->digest[0] = rank;
  std::mt19937 random(rank);
  const std::vector<TensorSpec> specs = Network(config, whole_shard(config)).inventory.matrices;
  for (int i = 0; i < std::ssize(specs); ++i) {
    std::pair sizes(specs[i].columns.size, specs[i].rows.size);
    if (specs[i].is_table()) std::swap(sizes.first, sizes.second);
    add_random_term(*adapter, MatrixId{i},
                    specs[i].is_table() ? Adapter::Use::lookup : Adapter::Use::product, sizes.first,
                    rank, sizes.second, 0.3, random);
  }
  request.adapter = adapter;
  return request;
}

TEST(CudaAdaptedModel, MatchesTheReferenceWithTheSameBitsBesideOtherAdapters) {
  const ModelConfig config = tiny_llama();
  for (const int rank : {0, 5}) {
    const Request request = adapted_request(config, 3, rank);
    const std::vector<float> alone = logprobs_of(ServedModel(config, {}).answer({request}));
    EXPECT_LT(relative_error(
                  alone, logprobs_of(ServedModel(config, {}, Device::reference).answer({request}))),
              kModelError);
    ServedModel busy(config, {.max_num_batched_tokens = 11});
    const GenerationUpdate among_others =
        busy.answer({adapted_request(config, 1, 18), adapted_request(config, 2, 0), request});
    EXPECT_TRUE(same_bits(logprobs_of(among_others), alone)) << rank;
  }
}

}  // namespace
}  // namespace tokenmill
