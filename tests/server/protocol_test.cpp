#include "api/openai/protocol.h"

#include "api/openai/logprobs.h"
#include "base/json.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

struct ReadRequest : CompletionParams {
  std::vector<PromptInput> prompts;
};

ReadRequest read_text_request(const std::string& members, const SamplingParams& defaults = {}) {
  const auto body =
      std::make_shared<const Json>(parse_json(R"({"prompt": "a", )" + members + "}", "test"));
  const CompletionRequest request = parse_completion(body, false).request;
  return {params_for(request, defaults), request.prompts};
}

TEST(Protocol, ReadsEverySamplingField) {
  const SamplingParams sampling = read_text_request(R"(
      "temperature": 0.5, "top_k": 3.0, "top_p": 0.25, "min_p": 0.125, "presence_penalty": 1,
      "frequency_penalty": -1, "repetition_penalty": 2, "logit_bias": {"7": -100},
      "seed": 18446744073709551615, "max_tokens": 9, "min_tokens": 2, "stop_token_ids": [4])")
                                      .sampling;
  EXPECT_THAT(sampling, testing::FieldsAre(0.5F, 3, 0.25F, 0.125F, 1, -1, 2,
                                           testing::ElementsAre(testing::Pair(7, -100)), UINT64_MAX,
                                           9, 2, false, testing::ElementsAre(4), testing::IsFalse(),
                                           std::nullopt, std::nullopt));
}

TEST(Protocol, NullLeavesTheDefault) {
  const ReadRequest params =
      read_text_request(R"("temperature": null, "max_tokens": null, "seed": -1, "logprobs": false)",
                        {.temperature = 0.25});
  EXPECT_EQ(params.sampling.temperature, 0.25);
  EXPECT_EQ(params.sampling.max_tokens, 16);
  EXPECT_FALSE(params.max_tokens_given || params.sampling.seed || params.sampling.logprobs);
}

TEST(Protocol, TellsTokensFromListsOfPrompts) {
  const std::vector<TokenId> tokens = {1, 2};
  EXPECT_THAT(read_text_request(R"("prompt": [1, 2])").prompts, testing::ElementsAre(tokens));
  EXPECT_THAT(read_text_request(R"("prompt": [[1, 2], "b"])").prompts,
              testing::ElementsAre(PromptInput(tokens), PromptInput("b")));
  EXPECT_ERROR(read_text_request(R"("prompt": [1, "b"])"), "'prompt' must hold token ids");
  EXPECT_ERROR(read_text_request(R"("prompt": [4294967297])"), "'prompt' must hold token ids");
  EXPECT_ERROR(read_text_request(R"("n": 128, "prompt": ["", "", "", "", "", "", "", "", ""])"),
               "too many");
}

/// Tokens 0 and 1 have the same text.
class TwinTokenizer final : public Tokenizer {
 public:
  std::string_view token_bytes(TokenId token) const override { return token < 2 ? "a" : "\xe2"; }

  std::vector<TokenId> encode(std::string_view, EncodeOptions) const override { return {}; }
  std::vector<TokenId> encode_prompt(const Prompt&, EncodeLimits) const override { return {}; }
  std::string decode(std::span<const TokenId>, bool) const override { return {}; }
  int size() const override { return 3; }
  bool is_special(TokenId) const override { return false; }
  std::optional<TokenId> bos() const override { return {}; }
  std::optional<TokenId> eos() const override { return {}; }
  bool strips_leading_space() const override { return false; }
};

TEST(LogprobList, ATokenWithTheSameTextLeavesTheTopEntryAlone) {
  const TwinTokenizer tokenizer;
  const CompletionParams params;
  LogprobList list(tokenizer, params);
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  list.add_output({.token = 1, .logprob = -2, .top = {{0, -0.5}, {1, -2}, {2, kNever}}});
  std::string text;
  JsonWriter json(text);
  list.flush(json);
  EXPECT_EQ(text, R"({"tokens":["a"],"token_logprobs":[-2.0],)"
                  R"("top_logprobs":[{"a":-0.5,"bytes:\\xe2":-9999.0}],"text_offset":[0]})");
}

}  // namespace
}  // namespace tokenmill
