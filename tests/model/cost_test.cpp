#include "model/cost.h"

#include <gtest/gtest.h>

#include "model/checkpoint/hf_config.h"

namespace tokenmill {
namespace {

ModelCost cost_of_json(const std::string& text) {
  return model_cost(config_from_json(JsonFields::parse(text, "config.json")), Quantization::none,
                    KvType::f16);
}

TEST(ModelCost, AStepReadsOnlyTheExpertsThatItsRowsChoose) {
  const ModelCost mixtral = cost_of_json(R"({"model_type": "mixtral", "vocab_size": 32000,
      "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32})");
  const double expert = 32.0 * 3 * 4096 * 14336;
  EXPECT_EQ(mixtral.parameters, 46'702'792'704);
  EXPECT_EQ(mixtral.active_parameters, mixtral.parameters - 6 * expert);
  EXPECT_EQ(mixtral.step_bytes_for(1), mixtral.step_bytes);
  EXPECT_DOUBLE_EQ(mixtral.step_bytes_for(2) - mixtral.step_bytes, 1.5 * 2 * expert);
  EXPECT_DOUBLE_EQ(mixtral.step_bytes_for(1000) - mixtral.step_bytes, 6 * 2 * expert);
  // A weight has two bytes and takes two operations. The routers are padded from 8 rows to 16.
  const double padding = 32.0 * 8 * 4096 * 2;
  EXPECT_EQ(mixtral.layers.floating + mixtral.head.floating, mixtral.step_bytes - padding);
}

TEST(ModelCost, SlidingLayersStopGrowingAtTheWindow) {
  const ModelCost gemma =
      cost_of_json(R"({"model_type": "gemma3_text", "num_hidden_layers": 6, "sliding_window": 4})");
  const double position = 2 * 2 * 4 * 256;
  EXPECT_DOUBLE_EQ(gemma.cache_bytes(3), 6 * 3 * position);
  EXPECT_DOUBLE_EQ(gemma.cache_bytes(100), (100 + 5 * 4) * position);
  double attended = 0;
  for (int tokens = 1; tokens <= 10; ++tokens) attended += gemma.attention_at(tokens).floating;
  EXPECT_DOUBLE_EQ(gemma.prefill_attention(10).floating, attended);
}

TEST(ModelCost, RecurrentLayersHoldAStateAndNoKeys) {
  const ModelCost hybrid = cost_of_json(R"({"model_type": "qwen3_5_text", "vocab_size": 1000,
      "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 4,
      "num_attention_heads": 16})");
  EXPECT_EQ(hybrid.cache_bytes(2) - hybrid.cache_bytes(1), 2 * 2 * 4 * 256);
  EXPECT_EQ(hybrid.cache_bytes(0), 3 * 4 * (32 * 128 * 128 + 11 * 8192));
}

}  // namespace
}  // namespace tokenmill
