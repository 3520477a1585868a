#include "engine/speech/speech_job.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "engine/speech/languages.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

/// A window starts shortly before the voice if that is this far off. The model would otherwise
/// start its first segment in the silence, and invent text to fill it.
constexpr int kSkippedSilence = 10 * kFramesPerSecond;

/// A request's start, language, task and no-timestamps tokens.
constexpr int kTaskTokens = 4;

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
  update_.language = special.code_of(language_);
}

void SpeechJob::check_request() const {
  if (request_.translate && !special_.is_multilingual()) {
    fail<UsageError>("the model has only English, so it cannot translate");
  }
  if (request_.word_times && special_.alignment_heads.empty()) {
    fail<UsageError>(
        "word timestamps need alignment_heads in the model's generation_config.json, and it has "
        "none that fit it");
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

std::vector<float> SpeechJob::open_window(const ModelConfig& decoder) {
  if (!update_.first_scheduled) update_.first_scheduled = steady_now();
  const AudioWindow window = channel_->window();
  WindowTranscript::Sound sound{window.seek, window.frames, VoiceActivity(window)};
  is_last_window_ = window.is_last;
  if (!window.is_last && !request_.single_window) request_.timestamps = true;
  if (skip_silence(window, sound.activity.first())) return {};

  std::optional<AttentionTrace> trace;
  if (request_.word_times) trace.emplace(special_.alignment_heads, decoder);
  WindowDecoder::Settings settings{.prompt = prompt_,
                                   .language = language_,
                                   .translate = request_.translate,
                                   .timestamps = request_.timestamps,
                                   .prefix = std::exchange(request_.prefix, {}),
                                   .draft = std::exchange(request_.draft, {}),
                                   .max_tokens = request_.max_tokens,
                                   .temperature = request_.temperature,
                                   .seed = request_.seed.value_or(0),
                                   .window = windows_++,
                                   .frames = window.frames};
  open_.emplace(std::move(sound), std::move(settings), request_.single_window, std::move(trace),
                special_, tokenizer_);
  return window.features();
}

bool SpeechJob::skip_silence(const AudioWindow& window, int silent_frames) {
  if (!request_.prefix.empty()) return false;
  if (silent_frames == window.frames && (window.is_last || request_.single_window)) {
    finish(FinishReason::stop);
    return true;
  }
  // A recording of one window is heard whole, with the padding that it was given.
  const bool is_whole = request_.single_window || (window.is_last && window.seek == 0);
  if (silent_frames < kSkippedSilence || is_whole) return false;
  channel_->advance(silent_frames - VoiceActivity::kMarginFrames);
  return true;
}

WindowLayout SpeechJob::layout() const {
  const bool samples_padding = request_.single_window && !request_.word_times;
  return samples_padding ? WindowLayout(open_->sound().frames) : WindowLayout();
}

void SpeechJob::report() {
  if (open_->has_speech()) {
    language_ = decoder().language();
    update_.language = special_.code_of(language_);
    update_.text = open_->take_text();
  }
  if (decoder().is_done()) return close_window();
  if (!update_.text.empty()) channel_->post(update_);
}

void SpeechJob::close_window() {
  // Sound that makes the model creep along must not cost more than a window for every few seconds.
  constexpr int kSpareWindows = 8;
  constexpr int kLeastMeanAdvance = 4 * kFramesPerSecond;
  int frames = std::min(open_->frames_covered(), kWindowFrames);
  if (frames <= 0 || windows_ > kSpareWindows + open_->sound().seek / kLeastMeanAdvance) {
    frames = kWindowFrames;
  }
  const bool is_end =
      request_.single_window || (is_last_window_ && frames >= open_->sound().frames);
  update_.segments = open_->segments();
  update_.prompt_tokens += decoder().prompt_size() + decoder().prefix_size();
  update_.generated_tokens += static_cast<int>(decoder().output().size()) - decoder().prefix_size();
  open_.reset();
  if (is_end) return finish(FinishReason::stop);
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
