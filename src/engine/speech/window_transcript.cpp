#include "engine/speech/window_transcript.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "engine/speech/word_times.h"
#include "text/detokenizer.h"

namespace tokenmill {
namespace {

float compression_ratio(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> compressed(size);
  compress(compressed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size());
  return static_cast<float>(text.size()) / static_cast<float>(size);
}

}  // namespace

WindowTranscript::WindowTranscript(Sound sound, WindowDecoder::Settings settings,
                                   bool keeps_unfinished, std::optional<AttentionTrace> trace,
                                   const SpeechTokens& special, const Tokenizer& tokenizer)
    : sound_(std::move(sound)),
      decoder_(special, std::move(settings)),
      keeps_unfinished_(keeps_unfinished),
      trace_(std::move(trace)),
      special_(special),
      tokenizer_(tokenizer) {}

bool WindowTranscript::has_speech() const {
  // Whisper's own test: a window is silence if the model says so and is unsure of its text.
  constexpr float kNoSpeechThreshold = 0.6F;
  constexpr float kLogprobThreshold = -1;
  // Without a clear voice less is enough, and twice that however sure the model is.
  constexpr float kUnclearThreshold = 0.25F;
  const bool is_clear = sound_.activity.is_clear();
  const float no_speech = decoder_.no_speech_probability();
  if (decoder_.prefix_size() > 0) return true;
  if (no_speech <= (is_clear ? kNoSpeechThreshold : kUnclearThreshold)) return true;
  return decoder_.is_done() && decoder_.average_logprob() >= kLogprobThreshold &&
         (is_clear || no_speech <= 2 * kUnclearThreshold);
}

WindowSegments WindowTranscript::split_output() const {
  if (!has_speech()) return {};
  const std::span<const TokenId> settled = decoder_.output().first(decoder_.settled());
  if (decoder_.has_timestamps()) return split_segments(settled, decoder_.is_done(), special_);
  return {.finished = {{.end_token = static_cast<int>(settled.size())}}};
}

std::vector<SegmentSpan> WindowTranscript::kept_spans() const {
  auto [kept, unfinished] = split_output();
  if (unfinished && keeps_unfinished_) kept.push_back(*unfinished);
  std::erase_if(kept, [this](const SegmentSpan& span) { return !is_heard(span); });
  return kept;
}

/// Timestamps are rough, and a segment often starts while the last word before it dies away.
bool WindowTranscript::is_heard(const SegmentSpan& span) const {
  constexpr int kEarlyStart = 20;
  constexpr int kEarlyEnd = kFramesPerSecond;
  if (span.first_token < decoder_.prefix_size() || span.first_token == 0) return true;
  const int margin = std::clamp((span.end_frame - span.start_frame) / 4, 0, kEarlyStart);
  return sound_.activity.first(span.start_frame + margin) <
         std::min(span.end_frame + kEarlyEnd, sound_.frames);
}

std::string WindowTranscript::text_of(const SegmentSpan& span) const {
  Detokenizer detokenizer(tokenizer_, true, false);
  std::string text;
  for (int i = span.first_token; i < span.end_token; ++i) {
    const TokenId token = decoder_.output()[i];
    if (special_.is_text(token)) text += detokenizer.push(token);
  }
  // Without timestamps, the one segment grows.
  return decoder_.is_done() || decoder_.has_timestamps() ? text + detokenizer.finish() : text;
}

std::string WindowTranscript::take_text() {
  std::string text;
  for (const SegmentSpan& span : kept_spans()) text += text_of(span);
  return text.substr(std::exchange(taken_bytes_, text.size()));
}

int WindowTranscript::frames_covered() const {
  const WindowSegments split = split_output();
  return split.unfinished ? split.finished.back().end_frame : kWindowFrames;
}

double WindowTranscript::seconds_at(int frame) const {
  return static_cast<double>(sound_.seek + std::min(frame, sound_.frames)) / kFramesPerSecond;
}

// The model's times take in the silence around the voice. One of `least_silence` frames is left
// out.
double WindowTranscript::start_seconds(int start, int end, int least_silence) const {
  const int voice = sound_.activity.first(start);
  const bool is_late = voice - start >= least_silence && voice < std::min(end, sound_.frames);
  return seconds_at(is_late ? voice - VoiceActivity::kMarginFrames : start);
}

double WindowTranscript::end_seconds(int start, int end, int least_silence) const {
  const int voice = sound_.activity.last(end);
  const bool is_early = std::min(end, sound_.frames) - voice >= least_silence && voice > start;
  return seconds_at(is_early ? voice + VoiceActivity::kMarginFrames : end);
}

std::vector<SpeechWord> WindowTranscript::words_of(const SegmentSpan& span,
                                                   std::span<const int> token_ends) const {
  std::vector<SpeechWord> words;
  if (!trace_) return words;
  const auto tokens =
      decoder_.output().subspan(span.first_token, span.end_token - span.first_token);
  for (WordSpan& word :
       split_words(tokens, special_.code_of(decoder_.language()), special_, tokenizer_)) {
    const int first = span.first_token + word.first_token;
    const int start = first > 0 ? token_ends[first - 1] : 0;
    const int end = token_ends[span.first_token + word.last_token];
    words.push_back({std::move(word.text), start_seconds(start, end, kFramesPerSecond),
                     end_seconds(start, end, kFramesPerSecond)});
  }
  return words;
}

std::vector<SpeechSegment> WindowTranscript::segments() const {
  constexpr int kLongSilence = 3 * kFramesPerSecond;
  const std::span<const TokenId> output = decoder_.output();
  const float ratio = compression_ratio(text_of({.end_token = static_cast<int>(output.size())}));
  std::vector<int> token_ends;
  if (trace_) {
    token_ends = token_end_frames(*trace_, decoder_.prompt_size(), decoder_.computed_output(),
                                  sound_.frames);
    token_ends.resize(output.size(), token_ends.empty() ? 0 : token_ends.back());
  }
  std::vector<SpeechSegment> segments;
  for (const SegmentSpan& span : kept_spans()) {
    std::string text = text_of(span);
    if (text.empty()) continue;
    const auto part = [&](const auto& all) {
      return std::vector(all.begin() + span.first_token, all.begin() + span.end_token);
    };
    segments.push_back({.seek = sound_.seek,
                        .start = start_seconds(span.start_frame, span.end_frame, kLongSilence),
                        .end = end_seconds(span.start_frame, span.end_frame, kLongSilence),
                        .text = std::move(text),
                        .tokens = part(output),
                        .logprobs = part(decoder_.logprobs()),
                        .words = words_of(span, token_ends),
                        .avg_logprob = decoder_.average_logprob(),
                        .no_speech_prob = decoder_.no_speech_probability(),
                        .compression_ratio = ratio});
  }
  return segments;
}

}  // namespace tokenmill
