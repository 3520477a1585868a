#include <gmock/gmock.h>

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "engine/engine.h"
#include "engine/images/image_cache.h"
#include "support/fake_model.h"
#include "support/generations.h"
#include "support/observed_model.h"

namespace tokenmill {
namespace {

constexpr TokenId kImageToken = 7;
constexpr int kRowWidth = 128;

/// Gives a row for each pixel, made from the image's first byte.
class FakeVision final : public VisionEncoder {
 public:
  bool is_bidirectional = false;
  bool has_tiles = false;
  size_t encoding_bytes = 0;
  /// Called for each piece of an image's work, and says whether that was the last.
  std::function<bool(int picture)> on_piece = [](int) { return true; };

  std::string_view placeholder() const override { return "<image>"; }
  std::string identity() const override { return "fake"; }
  int most_bidirectional_rows() const override { return is_bidirectional ? 60 : 0; }
  std::vector<Image> tiles(Image image) const override { return {std::move(image)}; }

  ImageLayout layout(ImageSize size) const override {
    return {.rows = static_cast<int>(size.pixels()),
            .grid = has_tiles ? ImageSize{} : size,
            .is_bidirectional = is_bidirectional,
            .encoding_bytes = encoding_bytes};
  }

  std::unique_ptr<ImageEncoding> encode(std::vector<Image> tiles) override {
    return std::make_unique<Encoding>(*this, std::move(tiles[0]));
  }

  /// Makes the tokens from `first` on show picture number `picture`. Tiles have a token between.
  void show(Engine& engine, Request& request, int first, uint8_t picture,
            ImageSize size = {10, 6}) const {
    Image image(size);
    image.rgb[0] = picture;
    const Digest digest = engine.images().digest_of({picture}, request.cache_salt);
    const int rows = layout(size).rows;
    PromptImage shown{
        engine.images().add(std::make_shared<SharedImage>(digest, layout(size), tiles(image))),
        {{first, rows}}};
    if (has_tiles) shown.runs = {{first, rows / 2}, {first + rows / 2 + 1, rows / 2}};
    for (const auto& run : shown.runs) {
      std::fill_n(request.prompt.begin() + run.first, run.count, kImageToken);
    }
    request.images.push_back(std::move(shown));
  }

 private:
  class Encoding final : public ImageEncoding {
   public:
    Encoding(const FakeVision& vision, Image image) : vision_(vision), image_(std::move(image)) {}

    bool advance() override { return vision_.on_piece(image_.rgb[0]); }

    std::vector<float> take_rows() override {
      std::vector<float> rows(image_.size.pixels() * kRowWidth);
      for (size_t i = 0; i < rows.size(); ++i) {
        rows[i] =
            static_cast<float>(hash_step(hash_step(0, image_.rgb[0]), i) >> 40) * 0x1p-24F - 0.5F;
      }
      return rows;
    }

   private:
    const FakeVision& vision_;
    Image image_;
  };
};

struct ImageConditions {
  int threads = 1;
  int rows = 512;
  int sequences = 8;
  bool prefix_caching = false;
  bool drafts = false;
  bool draft_model = false;
  bool interruptions = false;  ///< Now and then another tenant takes one of two slots.
  ParallelSizes parallel;
  std::filesystem::path disk;
};

struct ImageAnswers {
  std::vector<std::vector<TokenLogprob>> scores;  ///< For each request.
  EngineStats stats;
};

class ImageExactness : public testing::TestWithParam<std::string_view> {
 protected:
  /// Most have the same tokens, and differ only in what the placeholders stand for.
  static std::vector<Request> requests_for(Engine& engine, const FakeVision& vision) {
    std::vector<Request> requests(7, test_request(1, 170, 12, kTinyVocabSize));
    requests[5] = test_request(2, 100, 12, kTinyVocabSize);
    for (const int index : {0, 2, 3, 4}) vision.show(engine, requests[index], 47, 1);
    vision.show(engine, requests[1], 47, 2);
    requests[2].prompt[150] ^= 1;
    requests[6].prompt = requests[0].prompt;
    // Two images in one block, of which only the second differs.
    for (const int index : {3, 4}) {
      vision.show(engine, requests[index], 129, 3, {2, 2});
      vision.show(engine, requests[index], 136, 1 + index, {2, 3});
    }
    vision.show(engine, requests[5], 0, 1);
    for (Request& request : requests) {
      request.sampling.temperature = 1;
      request.sampling.seed = 1;
      request.sampling.logprobs = 8;
    }
    return requests;
  }

  static ImageAnswers run(const ImageConditions& conditions) {
    ThreadPool pool(conditions.threads);
    ObservedModel model(
        GetParam(), {.identify = !conditions.disk.empty(), .parallel = conditions.parallel}, pool);
    ObservedModel draft(GetParam(), {}, pool);
    FakeVision vision;
    vision.has_tiles = GetParam() == "llama";
    vision.is_bidirectional = GetParam() == "gemma4_text";
    std::vector<std::unique_ptr<Generation>> interruptions;
    Engine engine(model, pool,
                  {.max_model_len = 200,
                   .max_num_seqs = conditions.interruptions ? 2 : conditions.sequences,
                   .max_num_batched_tokens = conditions.rows,
                   .prefix_caching = conditions.prefix_caching,
                   .disk_cache = {.folder = conditions.disk, .patience = std::chrono::minutes(1)},
                   .inter_token_budget_ms = 0,
                   .speculation = {.enabled = conditions.drafts,
                                   .max_draft_tokens = 3,
                                   .always_draft = true}},
                  {}, conditions.draft_model ? &draft : nullptr, &vision);
    int full_steps = 0;
    model.on_step = [&](const Batch& batch) {
      if (!conditions.interruptions || batch.sequences.size() < 2 || ++full_steps % 5 != 0) return;
      Request request = test_request(9, 5, 1, kTinyVocabSize);
      request.tenant = 1;
      interruptions.push_back(engine.submit(std::move(request)));
    };
    ImageAnswers answers;
    for (const auto& generation : engine.submit_all(requests_for(engine, vision))) {
      const GenerationUpdate update = collect(*generation);
      EXPECT_EQ(update.finish, FinishReason::length) << update.error;
      std::vector<TokenLogprob>& scores = answers.scores.emplace_back();
      for (const ScoredToken& token : update.tokens) {
        scores.insert(scores.end(), token.top.begin(), token.top.end());
      }
    }
    answers.stats = engine.stats();
    return answers;
  }
};

TEST_P(ImageExactness, ScoresAreTheSameBitsHoweverTheyAreComputed) {
  const auto alone = run({.sequences = 1}).scores;
  for (size_t i = 0; i < alone.size(); ++i) EXPECT_EQ(std::ranges::count(alone, alone[i]), 1) << i;
  const auto same = [&](const char* what, const ImageConditions& conditions) {
    const ImageAnswers answers = run(conditions);
    EXPECT_TRUE(answers.scores == alone) << what;
    return answers.stats;
  };

  same("all in one batch", {.threads = 2});
  same("chunks that split blocks and images", {.rows = 13});
  for (const int sequences : {1, 8}) {
    const EngineStats hits =
        same("prefix hits", {.rows = 100, .sequences = sequences, .prefix_caching = true});
    EXPECT_GT(hits.prefix_cache_hits, 200);
    EXPECT_EQ(hits.images.encoded, 5);
  }
  EXPECT_GT(same("preemption", {.rows = 50, .interruptions = true}).preemptions, 0);
  EXPECT_GT(same("drafts", {.drafts = true}).drafts.draft_tokens, 0);
  EXPECT_GT(same("a draft model", {.rows = 64,
                                   .prefix_caching = true,
                                   .drafts = true,
                                   .draft_model = true,
                                   .interruptions = true})
                .drafts.accepted_tokens,
            0);
  same("a pipeline", {.parallel = {.pipeline = 2}});

  const TempDir disk;
  const ImageConditions stored{.sequences = 1, .prefix_caching = true, .disk = disk.path()};
  same("writing to disk", stored);
  const EngineStats restarted = same("after a restart", stored);
  EXPECT_GT(restarted.restored_tokens, 300);
  EXPECT_LT(restarted.images.encoded, 5);

  if (GetParam() == "qwen3_5_text") return;  // Its one recurrent head cannot be sliced.
  const auto sliced = run({.sequences = 1, .parallel = {.tensor = 2}}).scores;
  EXPECT_TRUE(run({.rows = 13, .parallel = {.tensor = 2}}).scores == sliced);
  for (size_t i = 0; i < alone.size(); ++i) {
    EXPECT_NEAR(sliced[i][0].logprob, alone[i][0].logprob, 1e-3) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Families, ImageExactness,
                         testing::Values("llama", "qwen3_5_text", "gemma4_text"),
                         [](const auto& family) { return std::string(family.param); });

class ImageEncoder : public testing::Test {
 protected:
  std::unique_ptr<Generation> ask(uint8_t picture, int text = 0, uint64_t tenant = 0) {
    Request request = test_request(text, 80, 2);
    request.tenant = tenant;
    request.cache_salt = std::to_string(tenant);
    vision.show(engine, request, 5, picture);
    return engine.submit(std::move(request));
  }

  uint64_t encodings_after(uint8_t picture, int text, uint64_t tenant = 0) {
    EXPECT_EQ(collect(*ask(picture, text, tenant)).finish, FinishReason::length);
    return engine.stats().images.encoded;
  }

  ThreadPool pool{1};
  FakeModel model;
  FakeVision vision;
  /// Its cache has room for two images.
  Engine engine{model, pool, {.image_cache_bytes = 70'000}, {}, nullptr, &vision};
};

TEST_F(ImageEncoder, RunsOnceForAnImageThatWasUsedLatelyUnderTheSameSalt) {
  EXPECT_EQ(encodings_after(1, 1), 1);
  EXPECT_EQ(encodings_after(2, 2), 2);
  EXPECT_EQ(encodings_after(1, 3), 2);
  EXPECT_EQ(encodings_after(1, 3, 1), 3);
  EXPECT_EQ(encodings_after(1, 4), 3);
  EXPECT_EQ(encodings_after(2, 5), 4);
}

TEST_F(ImageEncoder, HoldsUpNobodyElseAndStopsAtAHangUp) {
  std::atomic<int> pieces = 0;
  vision.on_piece = [&](int picture) {
    if (picture != 1) return true;
    ++pieces;
    pieces.notify_one();
    return false;
  };
  const auto endless = ask(1);
  pieces.wait(0);
  EXPECT_EQ(collect(*engine.submit(test_request(1, 40, 5))).tokens.size(), 5);
  EXPECT_EQ(encodings_after(2, 2, 1), 1);

  endless->cancel();
  EXPECT_EQ(collect(*endless).finish, FinishReason::cancelled);
  const int at_hang_up = pieces;
  EXPECT_EQ(encodings_after(3, 3), 2);
  EXPECT_EQ(pieces, at_hang_up);
}

TEST_F(ImageEncoder, TakesHugeImagesOneAtATimeAndSmallOnesBesideThem) {
  std::atomic<bool> has_begun = false;
  std::atomic<bool> may_end = false;
  vision.on_piece = [&](int picture) {
    has_begun = true;
    has_begun.notify_one();
    return picture != 1 || may_end;
  };
  vision.encoding_bytes = size_t{1} << 30;
  const auto first = ask(1);
  has_begun.wait(false);
  const auto second = ask(2, 1, 1);
  vision.encoding_bytes = size_t{64} << 20;
  EXPECT_EQ(encodings_after(3, 2, 1), 1);
  may_end = true;
  EXPECT_EQ(collect(*first).finish, FinishReason::length);
  EXPECT_EQ(collect(*second).finish, FinishReason::length);
}

TEST_F(ImageEncoder, FailsOnlyTheRequestsThatShowTheImage) {
  bool fails = true;
  vision.on_piece = [&](int picture) {
    if (picture == 1 && fails) fail("no weights");
    return true;
  };
  const auto first = ask(1);
  const auto second = ask(1, 1);
  EXPECT_EQ(encodings_after(2, 2), 1);
  EXPECT_EQ(collect(*first).error, "no weights");
  EXPECT_EQ(collect(*second).error, "no weights");
  fails = false;
  EXPECT_EQ(encodings_after(1, 1), 2);
}

TEST_F(ImageEncoder, IsNeededForImagesAndTheyMustLieInThePrompt) {
  Request request = test_request(0, 80, 2);
  vision.show(engine, request, 20, 1);
  FakeModel text_model;
  const Engine text_only(text_model, pool, {}, {});
  EXPECT_THROW(text_only.validate(request), UsageError);
  engine.validate(request);
  request.prompt.pop_back();
  EXPECT_THROW(engine.validate(request), UsageError);
}

}  // namespace
}  // namespace tokenmill
