#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <functional>
#include <numbers>
#include <numeric>

#include "engine/speech/languages.h"
#include "engine/speech/segments.h"
#include "engine/speech/speech_turns.h"
#include "engine/speech/voice_activity.h"
#include "engine/speech/window_decoder.h"
#include "engine/speech/word_times.h"
#include "media/mel.h"
#include "support/sounds.h"
#include "support/word_tokenizer.h"

namespace tokenmill {
namespace {

using testing::ElementsAre;

std::vector<float> mel_frames(std::span<const float> samples, int bins, size_t piece) {
  MelStream stream(bins);
  std::vector<float> frames;
  const auto keep = [&](const std::vector<float>& more) {
    frames.insert(frames.end(), more.begin(), more.end());
  };
  for (size_t first = 0; first < samples.size(); first += piece) {
    keep(stream.append(samples.subspan(first, std::min(piece, samples.size() - first))));
  }
  keep(stream.finish(400));
  return frames;
}

/// One frame from the definitions, in double precision.
std::vector<double> plain_mel_frame(const std::vector<float>& samples, int frame, int bins) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const auto last = static_cast<int>(samples.size()) - 1;
  const auto edge = [&](int index) {
    const double mels = (15 + 27 * std::log(8.0) / std::log(6.4)) * index / (bins + 1);
    return mels < 15 ? mels * 200 / 3 : 1000 * std::exp((mels - 15) * std::log(6.4) / 27);
  };
  std::vector<double> mel(bins);
  for (int k = 0; k <= 200; ++k) {
    std::complex<double> sum;
    for (int i = 0; i < 400; ++i) {
      const int mirrored = last - std::abs(last - std::abs(frame * 160 + i - 200));
      sum += samples[mirrored] * (1 - std::cos(kTurn * i / 400)) / 2 *
             std::polar(1.0, -kTurn * k * i / 400);
    }
    for (int bin = 0; bin < bins; ++bin) {
      const double rise = (40.0 * k - edge(bin)) / (edge(bin + 1) - edge(bin));
      const double fall = (edge(bin + 2) - 40.0 * k) / (edge(bin + 2) - edge(bin + 1));
      mel[bin] +=
          std::norm(sum) * std::max(0.0, std::min(rise, fall)) * 2 / (edge(bin + 2) - edge(bin));
    }
  }
  return mel;
}

TEST(Mel, FollowsItsDefinitionHoweverTheSamplesAreCut) {
  const std::vector<float> samples = hiss(0.1, 0.2F);
  for (const int bins : {80, 128}) {
    const std::vector<float> frames = mel_frames(samples, bins, samples.size());
    ASSERT_EQ(frames.size(), 10 * bins);
    for (const size_t piece : {1, 199, 481}) EXPECT_EQ(mel_frames(samples, bins, piece), frames);
    for (const int frame : {0, 4, 9}) {
      const std::vector<double> expected = plain_mel_frame(samples, frame, bins);
      for (int bin = 0; bin < bins; ++bin) {
        EXPECT_NEAR(frames[frame * bins + bin], std::log10(expected[bin]), 1e-4) << bin;
      }
    }
  }
}

TEST(Mel, StaysFiniteForAnySamples) {
  for (const float value : mel_frames(std::vector{NAN, INFINITY, -3e38F, 3e38F}, 80, 4)) {
    EXPECT_TRUE(std::isfinite(value));
  }
}

VoiceActivity activity_of(const std::vector<float>& samples) {
  Spectrogram spectrogram(80);
  spectrogram.append(mel_frames(samples, 80, samples.size()));
  spectrogram.end(std::ssize(samples) / kMelHop);
  return VoiceActivity(spectrogram.window());
}

TEST(VoiceActivity, TellsSyllablesFromSteadySoundAtAnyVolume) {
  for (const float volume : {0.002F, 0.3F}) {
    EXPECT_LT(activity_of(syllables(3, volume)).first(), 30);
    EXPECT_EQ(activity_of(hiss(6, volume)).first(), 600);
  }
  std::vector<float> switched_on = hiss(4, 0.1F);
  std::fill_n(switched_on.begin(), 16000, 0);
  EXPECT_EQ(activity_of(switched_on).first(), 400);

  std::vector<float> click = hiss(4, 0.001F);
  click[32000] = 1;
  EXPECT_FALSE(activity_of(click).is_clear());
  EXPECT_TRUE(activity_of(syllables(3, 0.3F)).is_clear());
}

/// Text is below 20 and timestamps start at 30.
const SpeechTokens kFewSpeechTokens = {.vocab_size = 130,
                                       .context = 448,
                                       .end = 20,
                                       .start = 21,
                                       .no_speech = 28,
                                       .no_timestamps = 29,
                                       .first_timestamp = 30};

TEST(SpeechSegments, EndWhereTwoTimestampsMeet) {
  const auto split = [](const std::vector<TokenId>& output, bool whole = true) {
    return split_segments(output, whole, kFewSpeechTokens);
  };
  EXPECT_THAT(split({30, 1, 40, 45, 2, 50}).finished,
              ElementsAre(SegmentSpan{0, 3, 0, 20}, SegmentSpan{3, 6, 30, 40}));
  EXPECT_THAT(split({30, 1, 40, 45, 2, 50}, false).finished, ElementsAre(SegmentSpan{0, 3, 0, 20}));
  EXPECT_THAT(split({32, 1, 2}).finished, ElementsAre(SegmentSpan{0, 3, 0, kWindowFrames}));
  const WindowSegments cut = split({30, 1, 40, 45, 2});
  EXPECT_THAT(cut.finished, ElementsAre(SegmentSpan{0, 4, 0, 20}));
  EXPECT_EQ(cut.unfinished, (SegmentSpan{4, 5, 30, kWindowFrames}));
}

/// The output of a model that is sure of `token_at(index)`. What has settled must never be cut.
std::vector<TokenId> decode_scripted(int frames, const std::function<TokenId(int)>& token_at) {
  TokenChooser chooser(kFewSpeechTokens);
  WindowDecoder decoder(kFewSpeechTokens, {.timestamps = false, .frames = frames});
  for (int settled = 0; !decoder.is_done(); settled = decoder.settled()) {
    for (const int position : decoder.next_rows().logit_positions) {
      std::vector<float> logits(kFewSpeechTokens.vocab_size);
      logits[token_at(static_cast<int>(decoder.output().size()))] = 20;
      decoder.consume(position, logits, chooser);
    }
    EXPECT_GE(decoder.settled(), settled);
  }
  return {decoder.output().begin(), decoder.output().end()};
}

TEST(WindowDecoder, CutsALoopButNotWhatCouldHaveBeenSaid) {
  EXPECT_THAT(decode_scripted(3000, [](int i) { return i < 2 ? 10 + i : i % 3; }),
              ElementsAre(10, 11, 2, 0, 1));
  const auto chant = [](int i) { return i < 90 ? i % 3 : kFewSpeechTokens.end; };
  EXPECT_EQ(decode_scripted(3000, chant).size(), 90);
  EXPECT_EQ(decode_scripted(200, chant).size(), 3);
}

TEST(SpeechWords, KeepTheirPunctuationAndWholeCharacters) {
  const auto words = [](const std::vector<std::string>& pieces, std::string_view language) {
    std::vector<TokenId> tokens(pieces.size());
    std::iota(tokens.begin(), tokens.end(), 257);
    std::vector<std::string> texts;
    for (const WordSpan& word :
         split_words(tokens, language, {.end = 300}, WordTokenizer(pieces))) {
      texts.push_back(word.text);
    }
    return texts;
  };
  EXPECT_THAT(words({" ¿", "Qu", "é", "?", " ill", "-", "disposed", " ?"}, "es"),
              ElementsAre(" ¿Qué?", " ill-disposed ?"));
  EXPECT_THAT(words({"你好", "，", "\xE4\xB8", "\x96", "。"}, "zh"), ElementsAre("你好，", "世。"));
}

TEST(SpeechTurns, GiveEachTenantHalfWhicheverKindOfWorkItHas) {
  SpeechTurns turns;
  const std::vector<uint64_t> decoding(8, 1);
  turns.charge_decoding(decoding, 1000);
  turns.settle(decoding);  // Time that it had alone is not held against it.
  double decoded = 0;
  double encoded = 0;
  while (decoded + encoded < 100) {
    turns.settle(std::vector<uint64_t>{1, 2});
    if (turns.decodes_first(decoding, 2)) {
      turns.charge_decoding(decoding, 0.01);
      decoded += 0.01;
    } else {
      turns.charge_encoding(2, 0.5);
      encoded += 0.5;
    }
  }
  EXPECT_NEAR(decoded, 50, 1);
}

TEST(SpeechLanguages, AreKnownByCodeTagOrName) {
  for (const char* spelling : {"pt", "PT", "pt-BR", "pt_PT", "Portuguese"}) {
    EXPECT_EQ(speech_language_code(spelling), "pt");
  }
  EXPECT_EQ(speech_language_code("mandarin"), "zh");
  EXPECT_EQ(speech_language_name("zh"), "chinese");
}

}  // namespace
}  // namespace tokenmill
