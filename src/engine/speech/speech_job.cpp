#include "engine/speech/speech_job.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "engine/speech/languages.h"
#include "formats/damage.h"
#include "text/detokenizer.h"

namespace tokenmill {
namespace {

// Whisper's own test: a window is silence if the model says so and is unsure of its text.
constexpr float kNoSpeechThreshold = 0.6F;
constexpr float kLogprobThreshold = -1;
/// Without a clear voice this much is enough, and twice as much however sure the model is.
constexpr float kUnclearThreshold = 0.25F;

/// A window starts shortly before the voice if that is this far off. The model would otherwise
/// start its first segment in the silence, and invent text to fill it.
constexpr int kSkippedSilence = 10 * kFramesPerSecond;
constexpr int kKeptSilence = kFramesPerSecond / 2;

/// A request's start, language, task and no-timestamps tokens.
constexpr int kTaskTokens = 4;

float compression_ratio(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> compressed(size);
  compress(compressed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size());
  return static_cast<float>(text.size()) / static_cast<float>(size);
}

std::optional<TokenId> language_token(const SpeechRequest& request, const SpeechTokens& special) {
  const std::string code =
      request.language.empty() ? special.default_language : speech_language_code(request.language);
  if (code.empty() || (code == "en" && !special.is_multilingual())) return std::nullopt;
  const auto found = std::ranges::find(special.languages, code);
  if (found != special.languages.end()) {
    return special.first_language() + static_cast<TokenId>(found - special.languages.begin());
  }
  fail<UsageError>("the model does not know the language {}; {}", quoted_name(request.language),
                   special.is_multilingual()
                       ? "give an ISO 639-1 code such as 'en' or 'de', or none to detect it"
                       : "it has only English");
}

}  // namespace

SpeechJob::SpeechJob(SpeechRequest request, const SpeechTokens& special, const Tokenizer& tokenizer,
                     std::shared_ptr<SpeechChannel> channel)
    : request_(std::move(request)),
      special_(special),
      tokenizer_(tokenizer),
      channel_(std::move(channel)),
      prompt_(speech_prompt_tokens(std::exchange(request_.prompt, {}), tokenizer, special)),
      language_(language_token(request_, special)) {
  check_request();
  if (!special.is_multilingual()) update_.language = "en";
  if (language_) update_.language = special.languages[*language_ - special.first_language()];
}

void SpeechJob::check_request() const {
  if (request_.translate && !special_.is_multilingual()) {
    fail<UsageError>("the model has only English, so it cannot translate");
  }
  if (!std::isfinite(request_.temperature) || request_.temperature < 0) {
    fail<UsageError>("temperature must be a number from 0 up");
  }
  if (request_.max_tokens.value_or(1) < 1) fail<UsageError>("max_tokens must be at least 1");
  const size_t room = special_.context - prompt_.size() - kTaskTokens - 1;
  if (request_.prefix.size() > room) {
    fail<UsageError>("the prefix has {} tokens, and there is room for {}", request_.prefix.size(),
                     room);
  }
  for (const std::vector<TokenId>* tokens : {&request_.prefix, &request_.draft}) {
    for (const TokenId token : *tokens) {
      if (token >= 0 && token < special_.vocab_size) continue;
      fail<UsageError>("token {} is outside the vocabulary of {}", token, special_.vocab_size);
    }
  }
}

std::vector<float> SpeechJob::open_window() {
  if (!update_.first_scheduled) update_.first_scheduled = steady_now();
  window_ = channel_->window();
  activity_.emplace(window_);
  if (!window_.is_last && !request_.single_window) request_.timestamps = true;
  if (skip_silence()) {
    window_ = {};
    return {};
  }
  decoder_.emplace(special_, WindowDecoder::Settings{.prompt = prompt_,
                                                     .language = language_,
                                                     .translate = request_.translate,
                                                     .timestamps = request_.timestamps,
                                                     .prefix = std::exchange(request_.prefix, {}),
                                                     .draft = std::exchange(request_.draft, {}),
                                                     .max_tokens = request_.max_tokens,
                                                     .temperature = request_.temperature,
                                                     .seed = request_.seed.value_or(0),
                                                     .window = windows_++,
                                                     .frames = window_.frames});
  posted_bytes_ = 0;
  std::vector<float> features = window_.features();
  window_.log_mel = std::vector<float>();
  return features;
}

bool SpeechJob::skip_silence() {
  if (!request_.prefix.empty()) return false;
  const int silent = activity_->first();
  if (silent == window_.frames && (window_.is_last || request_.single_window)) {
    finish(FinishReason::stop);
    return true;
  }
  // A recording of one window is heard whole, with the padding that it was given.
  const bool is_whole = request_.single_window || (window_.is_last && window_.seek == 0);
  if (silent < kSkippedSilence || is_whole) return false;
  channel_->advance(silent - kKeptSilence);
  return true;
}

WindowLayout SpeechJob::layout() const {
  return request_.single_window ? WindowLayout(window_.frames) : WindowLayout();
}

bool SpeechJob::may_be_silence() const {
  const float threshold = activity_->is_clear() ? kNoSpeechThreshold : kUnclearThreshold;
  return decoder_->prefix_size() == 0 && decoder_->no_speech_probability() > threshold;
}

bool SpeechJob::is_silence() const {
  if (!may_be_silence()) return false;
  return decoder_->average_logprob() < kLogprobThreshold ||
         (!activity_->is_clear() && decoder_->no_speech_probability() > 2 * kUnclearThreshold);
}

/// Timestamps are rough, and a segment often starts while the last word before it dies away.
bool SpeechJob::is_heard(const SegmentSpan& span) const {
  constexpr int kEarlyStart = 20;
  constexpr int kEarlyEnd = kFramesPerSecond;
  if (span.first_token < decoder_->prefix_size() || span.first_token == 0) return true;
  const int margin = std::min(kEarlyStart, (span.end_frame - span.start_frame) / 4);
  return activity_->first(span.start_frame + margin) <
         std::min(span.end_frame + kEarlyEnd, window_.frames);
}

WindowSegments SpeechJob::split_output() const {
  const std::span<const TokenId> settled = decoder_->output().first(decoder_->settled());
  if (decoder_->has_timestamps()) return split_segments(settled, decoder_->is_done(), special_);
  return {.finished = {{.end_token = static_cast<int>(settled.size())}}};
}

std::string SpeechJob::text_of(const SegmentSpan& span) const {
  Detokenizer detokenizer(tokenizer_, true, false);
  std::string text;
  for (int i = span.first_token; i < span.end_token; ++i) {
    const TokenId token = decoder_->output()[i];
    if (special_.is_text(token)) text += detokenizer.push(token);
  }
  // Without timestamps, the one segment grows.
  return decoder_->is_done() || decoder_->has_timestamps() ? text + detokenizer.finish() : text;
}

void SpeechJob::report() {
  const bool is_done = decoder_->is_done();
  if (may_be_silence() && !is_done) return;
  if (is_silence()) return close_window({}, {});
  language_ = decoder_->language();
  if (language_) update_.language = special_.languages[*language_ - special_.first_language()];

  const WindowSegments split = split_output();
  std::vector<SegmentSpan> kept = split.finished;
  if (split.unfinished && request_.single_window) kept.push_back(*split.unfinished);
  std::string text;
  std::erase_if(kept, [&](const SegmentSpan& span) {
    const std::string part = is_heard(span) ? text_of(span) : "";
    text += part;
    return part.empty();
  });
  update_.text = text.substr(std::exchange(posted_bytes_, text.size()));
  if (is_done) return close_window(split, kept);
  if (!update_.text.empty()) channel_->post(update_);
}

void SpeechJob::close_window(const WindowSegments& split, const std::vector<SegmentSpan>& kept) {
  const std::span<const TokenId> output = decoder_->output();
  const std::span<const float> logprobs = decoder_->logprobs();
  const float ratio = compression_ratio(text_of({.end_token = static_cast<int>(output.size())}));
  const auto seconds_at = [&](int frame) {
    return static_cast<double>(window_.seek + std::min(frame, window_.frames)) / kFramesPerSecond;
  };
  for (const SegmentSpan& span : kept) {
    const auto part = [&](auto all) {
      return std::vector(all.begin() + span.first_token, all.begin() + span.end_token);
    };
    // The model starts its first segment within a second, however late the voice comes.
    const int voice = activity_->first(span.start_frame);
    const bool is_late = voice - span.start_frame >= kSkippedSilence / 2 && voice < span.end_frame;
    update_.segments.push_back(
        {.seek = window_.seek,
         .start = seconds_at(is_late ? voice - kKeptSilence : span.start_frame),
         .end = seconds_at(span.end_frame),
         .text = text_of(span),
         .tokens = part(output),
         .logprobs = part(logprobs),
         .avg_logprob = decoder_->average_logprob(),
         .no_speech_prob = decoder_->no_speech_probability(),
         .compression_ratio = ratio});
  }
  update_.prompt_tokens += decoder_->prompt_size() + decoder_->prefix_size();
  update_.generated_tokens += static_cast<int>(output.size()) - decoder_->prefix_size();
  decoder_.reset();
  advance(split.unfinished ? split.finished.back().end_frame : kWindowFrames);
}

void SpeechJob::advance(int frames) {
  // Sound that makes the model creep along must not cost more than a window for every few seconds.
  constexpr int kSpareWindows = 8;
  constexpr int kLeastMeanAdvance = 4 * kFramesPerSecond;
  if (frames <= 0 || windows_ > kSpareWindows + window_.seek / kLeastMeanAdvance) {
    frames = kWindowFrames;
  }
  if (request_.single_window || (window_.is_last && frames >= window_.frames)) {
    return finish(FinishReason::stop);
  }
  channel_->post(update_);
  channel_->advance(frames);
}

void SpeechJob::finish(FinishReason reason, std::string error) {
  if (update_.finish) return;
  update_.finish = reason;
  update_.error = std::move(error);
  channel_->post(update_);
}

}  // namespace tokenmill
