#include <gmock/gmock.h>

#include <cmath>
#include <future>
#include <numeric>

#include "support/temp_dir.h"
#include "support/write_file.h"

// Last, as base/error.h has an Error too.
#include "tokenmill/tokenmill.h"

namespace tokenmill {
inline namespace v1 {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kEndlessRequest = R"({"prompt": "a", "max_tokens": 250000, "stream": true})";

/// Random weights, eight letters and no end token.
Llm letters_model(std::vector<std::string> flags = {},
                  const std::string& kind = R"("model_type": "llama")") {
  const TempDir folder;
  write_file(folder / "config.json",
             "{" + kind + R"(, "vocab_size": 8, "hidden_size": 64, "intermediate_size": 64,
                 "num_hidden_layers": 2, "num_attention_heads": 1,
                 "max_position_embeddings": 262144})");
  write_file(folder / "tokenizer.json",
             R"({"decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "merges": [],
                 "vocab": {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "f": 5, "g": 6, "h": 7}}})");
  flags.insert(flags.end(), {"--load-format=dummy", "--threads=1", "--log-level=off",
                             "--chat-template={{ messages[0].content }}h"});
  return Llm(folder.path(), flags);
}

TEST(Library, PiecesAddUpToTheOutput) {
  const Llm llm = letters_model();
  Answer answer = llm.chat({{"user", "abc"}}, {.max_tokens = 20, .seed = 1});
  std::string text;
  while (const auto piece = answer.next()) text += *piece;
  const Output output = answer.get();
  EXPECT_EQ(output.text, text);
  EXPECT_EQ(text.size(), 20);
  EXPECT_EQ(output.finish_reason, "length");
  EXPECT_EQ(output.prompt_tokens, 4);
  EXPECT_EQ(output.output_tokens, 20);
  EXPECT_EQ(llm.generate("abch", {.max_tokens = 20, .seed = 1}).get().text, text);

  const std::string stop = text.substr(10, 2);
  EXPECT_EQ(llm.generate("abch", {.seed = 1, .stop = {stop}}).get().text,
            text.substr(0, text.find(stop)));
}

TEST(Library, EmbedsAndScores) {
  const Llm llm = letters_model({}, R"("model_type": "qwen3", "architectures": ["Qwen3Model"])");
  const auto embeddings = llm.embed({"abc", "de"});
  ASSERT_EQ(embeddings.size(), 2);
  EXPECT_EQ(embeddings[0].size(), 64);
  EXPECT_EQ(llm.embed({"de"}).at(0), embeddings[1]);
  EXPECT_EQ(llm.embed({"de"}, {.dimensions = 5}).at(0).size(), 5);
  const float cosine =
      std::inner_product(embeddings[0].begin(), embeddings[0].end(), embeddings[1].begin(), 0.0F);
  EXPECT_THAT(llm.score("abc", {"de", "abc"}),
              testing::Pointwise(testing::FloatNear(1e-5F), {cosine, 1.0F}));
  EXPECT_THAT([] { return letters_model().embed({"a"}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("generates text")));
}

TEST(Library, ImagesReachTheService) {
  EXPECT_THAT([] { letters_model().chat({{"user", "a", {"bytes"}}}).get(); },
              ThrowsMessage<InvalidArgument>(HasSubstr("image")));
}

TEST(Library, AModelCanBeSplitOverRanks) {
  const auto text_with = [](std::vector<std::string> flags) {
    return letters_model(std::move(flags)).generate("ab", {.max_tokens = 20, .seed = 1}).get().text;
  };
  EXPECT_EQ(text_with({"--pipeline-parallel-size=2"}), text_with({}));
  EXPECT_THAT([&] { text_with({"--pipeline-parallel-size=3"}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("--pipeline-parallel-size")));
}

TEST(Library, AnswersAreTheSameFromAnyThreadAndInAnyCrowd) {
  const Llm llm = letters_model({"--max-num-seqs", "4"});
  const auto texts = [&](bool together) {
    std::vector<Answer> answers;
    std::string all;
    for (uint64_t seed = 0; seed < 80; ++seed) {
      answers.push_back(llm.generate("ab", {.max_tokens = 3, .seed = seed}));
      if (!together) answers.back().get();
    }
    for (Answer& answer : answers) all += answer.get().text;
    return all;
  };
  const std::string alone = texts(false);
  auto other = std::async(std::launch::async, texts, true);
  EXPECT_EQ(texts(true), alone);
  EXPECT_EQ(other.get(), alone);
}

TEST(Library, CancellingFreesTheEngineAndTheReader) {
  const Llm llm = letters_model({"--max-num-seqs", "1"});
  std::vector<Reply> endless;
  endless.reserve(100);
  for (int i = 0; i < 100; ++i) endless.push_back(llm.post("/v1/completions", kEndlessRequest));
  Answer blocked = llm.generate("a");
  auto reader = std::async(std::launch::async, [&] { return blocked.get(); });
  EXPECT_FALSE(endless.back().wait_for(std::chrono::milliseconds(1)));
  blocked.cancel();
  EXPECT_EQ(reader.get().finish_reason, "abort");
  endless.clear();
  EXPECT_EQ(llm.generate("a").get().output_tokens, 16);
}

TEST(Library, ARequestKeepsItsModelAlive) {
  Reply reply = letters_model().post("/v1/completions", kEndlessRequest);
  EXPECT_TRUE(reply.wait_for(std::chrono::milliseconds::max()));
  EXPECT_THAT(reply.next().value(), HasSubstr(R"("object":"text_completion")"));
}

TEST(Library, WrongCallsThrowInvalidArgument) {
  const auto refuses = [](const char* text) {
    return ThrowsMessage<InvalidArgument>(HasSubstr(text));
  };
  EXPECT_THAT([] { letters_model({"--thread=1"}); }, refuses("--threads"));
  const Llm llm = letters_model();
  Answer answer = llm.generate("a", {.top_p = 2});
  EXPECT_THAT([&] { answer.next(); }, refuses("'top_p'"));
  EXPECT_THAT([&] { answer.get(); }, refuses("'top_p'"));
  EXPECT_THAT([&] { llm.generate("a", {.temperature = NAN}).get(); }, refuses("finite"));
  EXPECT_THAT([&] { llm.generate("\xFF").get(); }, refuses("UTF-8"));
  EXPECT_THAT([&] { llm.generate("a", {.json_schema = "{"}).get(); }, refuses("'json_schema'"));
  EXPECT_THAT([&] { llm.chat({}).get(); }, refuses("'messages'"));
  EXPECT_THAT([&] { llm.post("/nowhere", "{}").next(); }, refuses("no such route"));
  EXPECT_THAT(llm.post("/tokenize", R"({"prompt": "ba"})").next().value(), HasSubstr("[1,0]"));
}

}  // namespace
}  // namespace v1
}  // namespace tokenmill
