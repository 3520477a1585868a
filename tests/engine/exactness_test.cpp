#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <memory>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/cache_needs.h"
#include "engine/digest.h"
#include "engine/engine.h"
#include "model/adapter/load_adapter.h"
#include "model/network.h"
#include "support/generations.h"
#include "support/observed_model.h"
#include "support/random_adapter.h"
#include "support/word_tokenizer.h"
#include "text/grammar/grammar.h"

namespace tokenmill {
namespace {

struct Conditions {
  int threads = 1;
  int rows = 1024;
  int sequences = 8;
  int spare_blocks = 400;  ///< Beside those that the context needs.
  bool prefix_caching = false;
  bool prompt_logits = true;
  bool drafts = false;
  /// Now and then another tenant takes one of two slots. Memory alone seldom preempts a sequence
  /// whose windows have stopped growing.
  bool interruptions = false;
  std::filesystem::path disk;
};

/// Long enough for several chunks of attention, and with shared prefixes. One has a grammar.
std::vector<Request> exactness_requests(bool prompt_logits) {
  std::vector<Request> requests;
  for (const auto& [text, prompt, output] :
       {std::tuple(1, 620, 24), {2, 1, 40}, {1, 245, 24}, {3, 37, 40}, {3, 32, 5}, {4, 70, 30}}) {
    Request& request = requests.emplace_back(test_request(text, prompt, output, kTinyVocabSize));
    request.sampling.temperature = 1;
    request.sampling.seed = 10 + requests.size();
    if (prompt_logits) request.sampling.prompt_logprobs = 0;
  }
  static const WordTokenizer kTokenizer;
  static GrammarCache grammars(kTokenizer, kTinyVocabSize);
  requests[3].grammar = grammars.get({Constraint::Kind::regex, R"(([a-z]{1,4}=forced\d){20})"});
  requests[3].sampling.stop_token_ids = {WordTokenizer::kEnd};
  return requests;
}

/// With a term for each matrix.
std::shared_ptr<const Adapter> random_adapter(const ModelConfig& config, int rank) {
  const auto adapter = std::make_shared<Adapter>(adapter_layout(config));
  std::mt19937 random(rank);
  const Network network(config, whole_shard(config));
  for (int index = 0; const TensorSpec& spec : network.inventory.matrices) {
    const auto id = static_cast<MatrixId>(index++);
    const int rows = spec.rows.size;
    const int columns = spec.columns.size;
    add_random_term(*adapter, id, Adapter::Use::product, columns, rank, rows, 0.02, random);
    if (!spec.is_table()) continue;
    add_random_term(*adapter, id, Adapter::Use::lookup, rows, rank, columns, 0.002, random);
  }
  adapter->digest = digest_of(*adapter);
  return adapter;
}

/// One prefix is shared under one adapter, and another must not be between the base and a second.
void give_adapters(std::vector<Request>& requests, const ModelConfig& config) {
  requests[0].adapter = requests[2].adapter = random_adapter(config, 5);
  requests[4].adapter = requests[5].adapter = random_adapter(config, 24);
}

/// Names each logit row by a hash of the tokens up to it and of their adapter, which it follows
/// through the blocks.
class RowNames {
 public:
  explicit RowNames(int blocks) : slots_(blocks * kBlockTokens) {}

  void read(const Batch& batch) {
    std::vector<uint64_t> rows;
    for (const Batch::Sequence& sequence : batch.sequences) {
      if (const auto branch = &sequence - batch.branches().data(); branch >= 0) {
        const int last = batch.positions[sequence.first_row] / kBlockTokens;
        const BlockId trunk = batch.table(batch.sequences[batch.trunks[branch]], 0)[last];
        std::copy_n(&slots_[trunk * kBlockTokens], kBlockTokens,
                    &slots_[batch.table(sequence, 0)[last] * kBlockTokens]);
      }
      const auto slot = [&](int position) -> uint64_t& {
        const BlockId block = batch.table(sequence, 0)[position / kBlockTokens];
        return slots_[block * kBlockTokens + position % kBlockTokens];
      };
      for (int row = sequence.first_row; row < sequence.first_row + sequence.row_count; ++row) {
        const int position = batch.positions[row];
        slot(position) = hash_step(position == 0 ? 0 : slot(position - 1), batch.tokens[row]);
        if (const Adapter* adapter = batch.adapters.empty() ? nullptr : batch.adapters[row]) {
          slot(position) = hash_step(slot(position), adapter->bytes());
        }
        rows.push_back(slot(position));
      }
    }
    names_.clear();
    for (const int row : batch.logit_rows) names_.push_back(rows[row]);
  }

  uint64_t operator[](int logit_row) const { return names_[logit_row]; }

 private:
  std::vector<uint64_t> slots_;
  std::vector<uint64_t> names_;
};

class Exactness : public testing::TestWithParam<std::tuple<const char*, Quantization, KvType>> {
 protected:
  using Visit = std::function<void(uint64_t name, std::span<const float> logits)>;

  EngineStats run(const Conditions& conditions, const Visit& visit) const {
    const auto [family, quantization, kv_type] = GetParam();
    ThreadPool pool(conditions.threads);
    ObservedModel model(family,
                        {.backend = {.kv_type = kv_type},
                         .quantization = quantization,
                         .identify = !conditions.disk.empty()},
                        pool);
    // Like the model, but not so like it that every draft is right.
    ObservedModel draft(family, {.quantization = Quantization::int4}, pool);
    const size_t block_bytes =
        model.kv_block_bytes() + (conditions.drafts ? draft.kv_block_bytes() : 0);
    const auto blocks =
        static_cast<int>(blocks_needed(model.cache_layout(), 650, conditions.rows)) +
        conditions.spare_blocks;
    RowNames names(blocks);
    std::vector<std::unique_ptr<Generation>> interruptions;
    model.on_logits = [&](int row, std::span<const float> logits) { visit(names[row], logits); };
    Engine engine(model, pool,
                  {.max_model_len = 650,
                   .kv_cache_bytes = blocks * block_bytes,
                   .max_num_seqs = conditions.interruptions ? 2 : conditions.sequences,
                   .max_num_batched_tokens = conditions.rows,
                   .prefix_caching = conditions.prefix_caching,
                   .disk_cache = {.folder = conditions.disk, .patience = std::chrono::minutes(1)},
                   .inter_token_budget_ms = 0,
                   .speculation = {.enabled = conditions.drafts,
                                   .max_draft_tokens = 6,
                                   .always_draft = true}},
                  {}, &draft);
    int full_steps = 0;
    model.on_step = [&](const Batch& batch) {
      names.read(batch);
      if (!conditions.interruptions || batch.sequences.size() - batch.trunks.size() < 2 ||
          ++full_steps % 7 != 0)
        return;
      Request request = test_request(9, 5, 1, kTinyVocabSize);
      request.tenant = 1;
      interruptions.push_back(engine.submit(std::move(request)));
    };
    std::vector<Request> requests = exactness_requests(conditions.prompt_logits);
    if (has_adapters) give_adapters(requests, model.config());
    for (const auto& generation : engine.submit_all(std::move(requests))) {
      EXPECT_EQ(collect(*generation).finish, FinishReason::length);
    }
    return engine.stats();
  }

  EngineStats expect_same_bits(const char* what, const Conditions& conditions) {
    int rows = 0;
    int different = 0;
    const EngineStats stats = run(conditions, [&](uint64_t name, std::span<const float> logits) {
      // Names do not follow a block through the disk, so a wrong row shows as one that is missing.
      if (!conditions.disk.empty()) {
        rows += static_cast<int>(distinct.count(bytes_of(logits)));
        return;
      }
      const auto found = alone.find(name);
      if (found == alone.end()) return;
      ++rows;
      if (found->second != bytes_of(logits)) ++different;
    });
    int expected_rows = 0;
    for (const Request& request : exactness_requests(false)) {
      expected_rows += *request.sampling.max_tokens;
      if (conditions.prompt_logits) expected_rows += static_cast<int>(request.prompt.size()) - 1;
    }
    // The row of a rejected token has no counterpart, so it is not counted.
    EXPECT_EQ(rows, expected_rows) << what;
    EXPECT_EQ(different, 0) << what;
    return stats;
  }

  static std::string bytes_of(std::span<const float> logits) {
    return {reinterpret_cast<const char*>(logits.data()), logits.size_bytes()};
  }

  void expect_same_bits_everywhere();

  bool has_adapters = false;
  std::unordered_map<uint64_t, std::string> alone;
  std::set<std::string> distinct;
};

void Exactness::expect_same_bits_everywhere() {
  run({.sequences = 1}, [&](uint64_t name, std::span<const float> logits) {
    EXPECT_TRUE(std::isfinite(logits[0]));
    distinct.insert(alone.emplace(name, bytes_of(logits)).first->second);
  });
  // Logits that ignored their context would be trivially exact.
  ASSERT_EQ(distinct.size(), alone.size());

  expect_same_bits("one row at a time", {.rows = 1});
  expect_same_bits("all in one batch", {.threads = 2});
  expect_same_bits("chunks that split blocks", {.rows = 13});
  EXPECT_GT(
      expect_same_bits("prefix hits",
                       {.threads = 3, .rows = 300, .prefix_caching = true, .prompt_logits = false})
          .prefix_cache_hits,
      0);
  EXPECT_GT(expect_same_bits("preemption",
                             {.threads = 4, .rows = 100, .spare_blocks = 1, .interruptions = true})
                .preemptions,
            0);
  EXPECT_GT(expect_same_bits("preemption with the cache", {.rows = 50,
                                                           .spare_blocks = 2,
                                                           .prefix_caching = true,
                                                           .prompt_logits = false,
                                                           .interruptions = true})
                .preemptions,
            0);

  const EngineStats drafted = expect_same_bits("speculation", {.threads = 2,
                                                               .rows = 64,
                                                               .spare_blocks = 2,
                                                               .prefix_caching = true,
                                                               .prompt_logits = false,
                                                               .drafts = true,
                                                               .interruptions = true});
  EXPECT_GT(drafted.preemptions, 0);
  EXPECT_GT(drafted.drafts.accepted_tokens, 0);
  EXPECT_LT(drafted.drafts.accepted_tokens, drafted.drafts.draft_tokens);

  const TempDir disk;
  Conditions stored{
      .rows = 90, .prefix_caching = true, .prompt_logits = false, .disk = disk.path()};
  expect_same_bits("writing to disk", stored);
  stored.spare_blocks = 2;
  stored.drafts = stored.interruptions = true;
  EXPECT_GT(expect_same_bits("after a restart", stored).restored_tokens, 500);
}

TEST_P(Exactness, LogitsAreTheSameBitsHoweverTheyAreComputed) {
  expect_same_bits_everywhere();
}

class ExactnessWithAdapters : public Exactness {};

TEST_P(ExactnessWithAdapters, LogitsAreTheSameBitsHoweverTheyAreComputed) {
  has_adapters = true;
  expect_same_bits_everywhere();
}

std::string exactness_name(const testing::TestParamInfo<Exactness::ParamType>& info) {
  const auto [family, quantization, kv_type] = info.param;
  constexpr std::array kWeights = {"bf16", "int8", "int4"};
  return fmt::format("{}_{}_kv_{}", family, kWeights[static_cast<int>(quantization)],
                     kv_type == KvType::f16   ? "f16"
                     : kv_type == KvType::f32 ? "f32"
                                              : "int8");
}

INSTANTIATE_TEST_SUITE_P(Models, Exactness,
                         testing::Combine(testing::Values("llama", "qwen2", "qwen3"),
                                          testing::Values(Quantization::none, Quantization::int8,
                                                          Quantization::int4),
                                          testing::Values(KvType::f16, KvType::int8)),
                         exactness_name);

INSTANTIATE_TEST_SUITE_P(Models, ExactnessWithAdapters,
                         testing::Values(std::tuple("llama", Quantization::int8, KvType::f16),
                                         std::tuple("qwen3_5_text", Quantization::none,
                                                    KvType::f16)),
                         exactness_name);

// These add windows, experts, recurrent state and learned positions to the same products.
constexpr std::array kOtherFamilies = {"mistral", "gemma3_text", "qwen3_moe", "qwen3_5_text",
                                       "gpt2"};

// These add heads of two sizes with shared keys and values, sinks, Mamba-2 and convolutions.
INSTANTIATE_TEST_SUITE_P(
    MoreLayers, Exactness,
    testing::Combine(testing::Values("gemma4_text", "gpt_oss", "nemotron_h", "lfm2"),
                     testing::Values(Quantization::int8), testing::Values(KvType::int8)),
    exactness_name);

INSTANTIATE_TEST_SUITE_P(UnroundedCache, Exactness,
                         testing::Combine(testing::Values("qwen3_moe"),
                                          testing::Values(Quantization::none),
                                          testing::Values(KvType::f32)),
                         exactness_name);

INSTANTIATE_TEST_SUITE_P(LatentAttention, Exactness,
                         testing::Combine(testing::Values("deepseek_v3"),
                                          testing::Values(Quantization::int8),
                                          testing::Values(KvType::f16)),
                         exactness_name);

INSTANTIATE_TEST_SUITE_P(FloatFamilies, Exactness,
                         testing::Combine(testing::ValuesIn(kOtherFamilies),
                                          testing::Values(Quantization::none),
                                          testing::Values(KvType::f16)),
                         exactness_name);

INSTANTIATE_TEST_SUITE_P(IntegerFamilies, Exactness,
                         testing::Combine(testing::ValuesIn(kOtherFamilies),
                                          testing::Values(Quantization::int8),
                                          testing::Values(KvType::int8)),
                         exactness_name);

}  // namespace
}  // namespace tokenmill
