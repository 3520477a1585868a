#include "model/shard.h"

#include "support/expect_error.h"

namespace tokenmill {
namespace {

/// Shapes without bytes, in any type.
class ShapesOnly final : public Checkpoint {
 public:
  ShapesOnly(ModelConfig config, DType type) : config_(std::move(config)), type_(type) {}

  const ModelConfig& config() const override { return config_; }
  std::vector<std::filesystem::path> files() const override { return {}; }
  Tensor tensor(const std::string& name, int64_t rows, int64_t columns) const override {
    return {name, type_, rows, columns};
  }

 private:
  ModelConfig config_;
  DType type_;
};

ShardPlan plan_for(int heads, int kv_heads, DType type, ParallelSizes sizes, int head_dim = 64) {
  const ModelConfig config{.vocab_size = 50257,
                           .hidden_size = 512,
                           .intermediate_size = 11008,
                           .layers = 7,
                           .heads = heads,
                           .kv_heads = kv_heads,
                           .head_dim = head_dim};
  return {ShapesOnly(config, type), false, sizes};
}

void expect_whole_cover(const ShardPlan& plan, int ranks, Slice Shard::* axis, int total,
                        int unit) {
  int next = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const Slice slice = plan.shard(rank).*axis;
    EXPECT_EQ(slice.first, next);
    EXPECT_EQ(slice.first % unit, 0);
    EXPECT_GT(slice.count, 0);
    next = slice.end();
  }
  EXPECT_EQ(next, total);
}

TEST(ShardPlan, EverySizeUpToTheLimitCoversTheModelOnceInWholeBlocks) {
  struct Case {
    int heads, kv_heads, head_dim;
    DType type;
    int head_unit, most;
  };
  for (const Case& shape :
       {Case{9, 3, 64, DType::bf16, 1, 9}, Case{15, 5, 64, DType::q4_0, 1, 15},
        Case{32, 8, 64, DType::q4_k, 4, 8}, Case{32, 4, 128, DType::q6_k, 2, 16},
        Case{28, 4, 128, DType::q4_k, 2, 2}, Case{12, 12, 80, DType::q8_0, 2, 6}}) {
    const auto plan_of = [&](int size) {
      return plan_for(shape.heads, shape.kv_heads, shape.type, {size}, shape.head_dim);
    };
    for (int size = 1; size <= shape.most; ++size) {
      SCOPED_TRACE(fmt::format("{} heads over {} ranks", shape.heads, size));
      const ShardPlan plan = plan_of(size);
      expect_whole_cover(plan, size, &Shard::heads, shape.heads, shape.head_unit);
      expect_whole_cover(plan, size, &Shard::inner, 11008, info(shape.type).block_values);
      expect_whole_cover(plan, size, &Shard::vocabulary, 50257, 1);
      for (int rank = 0; rank < size; ++rank) {
        const Shard shard = plan.shard(rank);
        const int group = shape.heads / shape.kv_heads;
        EXPECT_EQ(shard.kv_heads.first, shard.heads.first / group);
        EXPECT_EQ(shard.kv_heads.end() - 1, (shard.heads.end() - 1) / group);
        EXPECT_EQ(shard.heads.count % shard.kv_heads.count, 0);
      }
    }
    EXPECT_ERROR(plan_of(shape.most + 1), fmt::format("use 1 to {},", shape.most));
  }
}

TEST(ShardPlan, StagesTakeTheLayersInTurn) {
  for (int stages = 1; stages <= 7; ++stages) {
    expect_whole_cover(plan_for(8, 8, DType::f16, {1, stages}), stages, &Shard::layers, 7, 1);
  }
  EXPECT_ERROR(plan_for(8, 8, DType::f16, {1, 8}), "use 1 to 7");
  EXPECT_EQ(describe(plan_for(8, 4, DType::f16, {2, 2}).shard(3)),
            "layers 3-6, heads 4-7, KV heads 2-3, MLP columns 5504-11007");
}

}  // namespace
}  // namespace tokenmill
