#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "cli/speech/live_transcript.h"

namespace tokenmill {
namespace {

constexpr size_t kToneSamples = kSpeechSampleRate * 3 / 10;
constexpr float kLoudnessPerToken = 0.01F;
constexpr TokenId kMisheard = 0;
constexpr TokenId kFirstTone = 20;
constexpr int kTones = 60;

/// Speech in which each word is a tone, whose loudness says which word it is.
struct ToneSpeech {
  ToneSpeech(int words, int words_per_sentence) {
    for (TokenId token = 0; token < kFirstTone + kTones; ++token) {
      spellings.push_back(" w" + std::to_string(token));
    }
    for (int word = 0; word < words; ++word) {
      const TokenId token = kFirstTone + word % kTones;
      const float loudness = static_cast<float>(token) * kLoudnessPerToken;
      for (size_t i = 0; i < kToneSamples; ++i)
        samples.push_back(i % 2 == 0 ? loudness : -loudness);
      ends.push_back(samples.size());
      text += spellings[token];
      const bool ends_sentence = (word + 1) % words_per_sentence == 0;
      samples.resize(samples.size() +
                     (ends_sentence ? 3 * kSpeechSampleRate : kSpeechSampleRate / 16));
    }
  }

  /// Like Whisper, it makes something up for a word that is cut off.
  SpeechUpdate hear(const SpeechRequest& request, std::span<const float> sound) const {
    EXPECT_LE(sound.size(), static_cast<size_t>(kSpeechWindowSamples));
    SpeechSegment segment;
    for (auto at = sound.begin(); at != sound.end();) {
      const auto end = std::find(at, sound.end(), 0.0F);
      const auto token = static_cast<TokenId>(std::lround(*at / kLoudnessPerToken));
      if (end != at)
        segment.tokens.push_back(std::cmp_equal(end - at, kToneSamples) ? token : kMisheard);
      at = end == at ? at + 1 : end;
    }
    segment.tokens.resize(std::max(segment.tokens.size(), request.prefix.size()));
    std::ranges::copy(request.prefix, segment.tokens.begin());
    for (const TokenId token : segment.tokens) segment.text += spellings[token];
    if (segment.tokens.empty()) return {};
    return {.text = segment.text, .segments = {segment}, .language = "en"};
  }

  LiveTranscript listener() const {
    return {{.hear = std::bind_front(&ToneSpeech::hear, this),
             .spell = [this](TokenId token) -> std::string_view { return spellings[token]; }},
            {}};
  }

  std::vector<std::string> spellings;
  std::vector<float> samples;
  std::vector<size_t> ends;
  std::string text;
};

struct Listened {
  std::string text;
  std::string segment_text;
  double worst_lag = 0;
};

/// On a simulated clock, which counts samples.
Listened listen_to(const ToneSpeech& speech, double seconds_per_step) {
  LiveTranscript live = speech.listener();
  Listened result;
  size_t now = 0;
  size_t words = 0;
  for (size_t fed = 0; true;) {
    now = std::max(now, fed + LiveTranscript::kStepSamples -
                            std::min(live.unheard(), LiveTranscript::kStepSamples));
    const size_t count = std::min(std::min(now, speech.samples.size()) - fed, live.room());
    live.append(std::span(speech.samples).subspan(fed, count));
    fed += count;
    const TranscriptEvent event = fed == speech.samples.size() ? live.finish() : live.step();
    now += static_cast<size_t>(seconds_per_step * kSpeechSampleRate);
    if (!event.text.empty()) {
      const double lag = static_cast<double>(now - speech.ends.at(words)) / kSpeechSampleRate;
      result.worst_lag = std::max(result.worst_lag, lag);
    }
    words += std::ranges::count(event.text, ' ');
    result.text += event.text;
    for (const SpeechSegment& segment : event.segments) result.segment_text += segment.text;
    if (event.last) return result;
  }
}

TEST(LiveTranscript, GivesEachWordOnceAndWithinFourSteps) {
  for (const int words_per_sentence : {1, 7, 1000}) {
    const ToneSpeech speech(words_per_sentence == 1 ? 5 : 90, words_per_sentence);
    const Listened listened = listen_to(speech, 0.5);
    EXPECT_EQ(listened.text, speech.text);
    EXPECT_EQ(listened.segment_text, speech.text);
    // One to be heard, one to be confirmed, that one's own time, and at a cut one to start anew.
    EXPECT_LT(listened.worst_lag, 4 * 0.5);
  }
}

TEST(LiveTranscript, AWordThatKeepsChangingWaitsForOneMoreStep) {
  const std::vector<std::string> spellings = {" a", " b", " c", " d"};
  TokenId steps = 0;
  const auto hear = [&](const SpeechRequest& /*request*/, std::span<const float> /*sound*/) {
    return SpeechUpdate{.text = "any", .segments = {{.tokens = {steps++, 3}}}};
  };
  LiveTranscript live({hear, [&](TokenId token) -> std::string_view { return spellings[token]; }},
                      {});
  for (const char* expected : {"", "", " c"}) {
    live.append(std::vector<float>(LiveTranscript::kStepSamples));
    EXPECT_EQ(live.step().text, expected);
  }
}

TEST(LiveTranscript, ASlowModelHearsMoreAtOnceAndLosesNothing) {
  const ToneSpeech speech(400, 25);
  const Listened listened = listen_to(speech, 12);
  EXPECT_EQ(listened.text, speech.text);
  EXPECT_LE(listened.worst_lag, 3 * 12);
}

TEST(LiveTranscript, SilenceIsNotKept) {
  const ToneSpeech speech(0, 1);
  LiveTranscript live = speech.listener();
  for (int second = 0; second < 40; ++second) {
    live.append(std::vector<float>(kSpeechSampleRate));
    EXPECT_EQ(live.step().text, "");
    EXPECT_GE(live.room(), size_t{25} * kSpeechSampleRate);
  }
  EXPECT_EQ(live.finish().seconds, 40);
}

TEST(LiveTranscript, AStalledStreamGetsItsLastWords) {
  const ToneSpeech speech(2, 1000);
  LiveTranscript live = speech.listener();
  live.append(speech.samples);
  EXPECT_EQ(live.step().text, "");
  EXPECT_EQ(live.release().text, speech.text);
  EXPECT_EQ(live.finish().text, "");
}

TEST(LiveTranscript, HoldsBackPunctuationAndPartsOfCharacters) {
  const std::vector<std::string> spellings = {"你", "\xE5\xA5", "\xBD", "。", "\xE4"};
  const auto hear = [](const SpeechRequest& /*request*/, std::span<const float> /*sound*/) {
    return SpeechUpdate{.text = "any", .segments = {{.tokens = {0, 1, 2, 3, 4}}}};
  };
  LiveTranscript live({hear, [&](TokenId token) -> std::string_view { return spellings[token]; }},
                      {});
  live.append(std::vector<float>(LiveTranscript::kStepSamples));
  EXPECT_EQ(live.step().text, "");
  live.append(std::vector<float>(LiveTranscript::kStepSamples));
  EXPECT_EQ(live.step().text, "你好");
}

}  // namespace
}  // namespace tokenmill
