#include "engine/speech/speech_runtime.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "base/error.h"
#include "support/sounds.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

/// All that a request gave, in a form that compares.
struct Heard {
  std::string text;
  std::vector<TokenId> tokens;
  std::vector<double> figures;
  std::string language;

  bool operator==(const Heard&) const = default;
};

Heard hear(Transcription& transcription) {
  Heard heard;
  std::string joined;
  for (SpeechUpdate update; !update.finish;) {
    update = transcription.wait();
    EXPECT_EQ(update.finish.value_or(FinishReason::stop), FinishReason::stop) << update.error;
    heard.text += update.text;
    heard.language = update.language;
    for (const SpeechSegment& segment : update.segments) {
      joined += segment.text;
      for (const SpeechWord& word : segment.words) heard.figures.push_back(word.end);
      heard.tokens.insert(heard.tokens.end(), segment.tokens.begin(), segment.tokens.end());
      heard.figures.insert(heard.figures.end(), segment.logprobs.begin(), segment.logprobs.end());
      heard.figures.insert(heard.figures.end(),
                           {segment.start, segment.end, segment.no_speech_prob});
    }
  }
  EXPECT_EQ(heard.text, joined);
  return heard;
}

/// A random model of one narrow layer, with 26 letters, two languages and a few timestamps.
class SpeechRuntimeTest : public testing::Test {
 protected:
  SpeechRuntimeTest() {
    write_file(folder_ / "config.json", R"({"model_type": "whisper", "vocab_size": 44,
        "d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_attention_heads": 1,
        "decoder_attention_heads": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 64,
        "max_target_positions": 48, "alignment_heads": [[0, 1], [1, 0]],
        "suppress_tokens": [26, 27, 28, 29, 30, 31, 32, 33, 34]})");
    std::string letters;
    int id = 0;
    for (; id < 26; ++id) letters += fmt::format(R"({}"{:c}": {})", id ? "," : "", 'a' + id, id);
    std::string added;
    for (const char* name : {"endoftext", "startoftranscript", "en", "de", "translate",
                             "transcribe", "startofprev", "nospeech", "notimestamps"}) {
      added += fmt::format(R"({}{{"id": {}, "content": "<|{}|>", "special": true}})",
                           added.empty() ? "" : ",", id++, name);
    }
    write_file(folder_ / "tokenizer.json",
               fmt::format(R"({{"added_tokens": [{}], "decoder": {{"type": "ByteLevel"}},
                   "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false}},
                   "model": {{"type": "BPE", "vocab": {{{}}}, "merges": []}}}})",
                           added, letters));
  }

  std::unique_ptr<SpeechRuntime> load(int threads, int slots = 16,
                                      Quantization quantization = Quantization::none) const {
    RuntimeOptions options{.threads = threads};
    options.loading.random_weights = true;
    options.loading.quantization = quantization;
    options.engine.max_num_seqs = slots;
    return std::make_unique<SpeechRuntime>(options, folder_.path());
  }

  static std::unique_ptr<Transcription> start(SpeechRuntime& runtime, const SpeechRequest& request,
                                              std::span<const float> samples) {
    std::unique_ptr<Transcription> transcription = runtime.submit(request);
    transcription->append(samples);
    transcription->end_input();
    return transcription;
  }

 private:
  TempDir folder_;
};

TEST_F(SpeechRuntimeTest, GivesTheSameBitsAloneOrInAnyBatchAtAnyThreadCount) {
  const std::vector<SpeechRequest> requests = {
      {.timestamps = false},
      {.translate = true, .language = "german", .temperature = 1, .seed = 7, .timestamps = false},
      {.prompt = "abc", .timestamps = false, .word_times = true, .tenant = 1},
      {.tenant = 2, .single_window = true}};
  for (const Quantization quantization : {Quantization::none, Quantization::int4}) {
    const auto alone = load(1, 1, quantization);
    const auto together = load(3, 3, quantization);
    std::vector<std::unique_ptr<Transcription>> running;
    running.reserve(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      running.push_back(start(*together, requests[i], syllables(4, 0.1F, i + 1)));
    }
    for (size_t i = 0; i < requests.size(); ++i) {
      const Heard expected = hear(*start(*alone, requests[i], syllables(4, 0.1F, i + 1)));
      EXPECT_FALSE(expected.text.empty());
      EXPECT_EQ(hear(*running[i]), expected) << i;
    }
  }
}

TEST_F(SpeechRuntimeTest, ADraftSavesStepsAndChangesNothing) {
  const auto runtime = load(1);
  const std::vector<float> samples = syllables(8, 0.1F);
  SpeechRequest request{.language = "en", .temperature = 2, .seed = 1, .timestamps = false};
  const Heard plain = hear(*start(*runtime, request, samples));
  ASSERT_EQ(plain.tokens.size(), 44);
  const uint64_t plain_steps = runtime->stats().steps;

  request.draft = plain.tokens;
  request.draft[20] = (request.draft[20] + 1) % 26;
  EXPECT_EQ(hear(*start(*runtime, request, samples)), plain);
  EXPECT_LT(runtime->stats().steps - plain_steps, plain_steps / 2);

  request.prefix.assign(plain.tokens.begin(), plain.tokens.begin() + 10);
  EXPECT_EQ(hear(*start(*runtime, request, samples)).tokens, plain.tokens);
}

TEST_F(SpeechRuntimeTest, HoldsTenMinutesAndPassesOverSilence) {
  const auto runtime = load(1);
  std::atomic<int> wakes = 0;
  const auto transcription = runtime->submit({}, [&] { ++wakes; });
  const std::vector<float> minute(60 * kSpeechSampleRate);
  for (int minutes = 0; minutes < 12; ++minutes) {
    while (!transcription->wants_samples()) EXPECT_EQ(transcription->wait().text, "");
    transcription->append(minute);
  }
  transcription->append(syllables(3, 0.1F));
  transcription->end_input();
  const Heard heard = hear(*transcription);
  EXPECT_GT(wakes, 1);
  ASSERT_FALSE(heard.figures.empty());
  EXPECT_NEAR(heard.figures.end()[-3], 720, 3);
}

TEST_F(SpeechRuntimeTest, EitherEndMayGoAwayFirst) {
  auto runtime = load(1, 1);
  const std::vector<float> samples = syllables(2, 0.1F);
  auto unfed = runtime->submit({});
  for (int i = 0; i < 3; ++i) start(*runtime, {}, samples);
  EXPECT_FALSE(hear(*start(*runtime, {.timestamps = false}, samples)).text.empty());
  while (runtime->stats().running + runtime->stats().waiting > 1) std::this_thread::yield();
  runtime.reset();
  unfed->append(samples);
  EXPECT_EQ(unfed->wait().finish, FinishReason::cancelled);
}

TEST_F(SpeechRuntimeTest, RefusesWhatTheModelCannotDo) {
  const auto runtime = load(1);
  for (const SpeechRequest& request : std::vector<SpeechRequest>{{.language = "fr"},
                                                                 {.temperature = -1},
                                                                 {.prefix = {44}},
                                                                 {.prefix = std::vector(44, 1)},
                                                                 {.draft = {-1}},
                                                                 {.max_tokens = 0}}) {
    EXPECT_THROW(runtime->submit(request), UsageError);
  }
}

}  // namespace
}  // namespace tokenmill
