#include "engine/speech/window_decoder.h"

#include <algorithm>
#include <utility>

#include "engine/speech/spectrogram.h"

namespace tokenmill {
namespace {

/// The most tokens in a phrase whose repetition counts as a loop.
constexpr int kLongestPeriod = 64;

/// After the output has parted from the draft and met it again.
constexpr size_t kResumedDraftTokens = 7;

/// More repeated tokens than anybody could say in this time.
int loop_length(int frames) {
  return 24 + 5 * frames / kFramesPerSecond;
}

}  // namespace

WindowDecoder::WindowDecoder(const SpeechTokens& special, Settings settings)
    : special_(special), settings_(std::move(settings)), runs_(kLongestPeriod) {
  if (is_detecting()) {
    tokens_ = {special_.start};
    output_start_ = 1;
  } else {
    write_prompt();
  }
}

void WindowDecoder::write_prompt() {
  tokens_ = settings_.prompt;
  start_position_ = size();
  tokens_.push_back(special_.start);
  if (special_.is_multilingual()) {
    tokens_.push_back(*settings_.language);
    tokens_.push_back(settings_.translate ? special_.translate : special_.transcribe);
  }
  if (!settings_.timestamps) tokens_.push_back(special_.no_timestamps);
  output_start_ = size();
  tokens_.insert(tokens_.end(), settings_.prefix.begin(), settings_.prefix.end());
  logprobs_.resize(settings_.prefix.size());
  limit_ = size() + std::min(special_.context - size(), settings_.max_tokens.value_or(INT32_MAX));
}

std::span<const TokenId> WindowDecoder::expected_tokens() const {
  const std::span<const TokenId> draft = settings_.draft;
  if (is_detecting()) return {};
  if (chosen_ == 0) return draft;
  const auto last = std::span(tokens_).last(std::min(chosen_, 2));
  const std::span<const TokenId> rest(std::ranges::search(draft, last).end(), draft.end());
  return rest.first(std::min(rest.size(), kResumedDraftTokens));
}

DecoderRows WindowDecoder::next_rows() {
  step_start_ = computed_;
  step_tokens_.assign(tokens_.begin() + computed_, tokens_.end());
  step_logits_.clear();
  if (!no_speech_ && start_position_ < size() - 1) step_logits_.push_back(start_position_);
  step_logits_.push_back(size() - 1);
  for (const TokenId token : expected_tokens()) {
    if (step_logits_.back() + 2 >= limit_) break;
    step_tokens_.push_back(token);
    step_logits_.push_back(step_logits_.back() + 1);
  }
  return {.first_position = step_start_, .tokens = step_tokens_, .logit_positions = step_logits_};
}

bool WindowDecoder::wants(int position) const {
  if (is_done_) return false;
  if (position == start_position_) return !no_speech_;
  // A draft token's row counts only if that token was chosen.
  return position == size() - 1 && step_tokens_[position - step_start_] == tokens_.back();
}

void WindowDecoder::consume(int position, std::span<float> logits, TokenChooser& chooser) {
  computed_ = position + 1;
  if (is_detecting()) {
    settings_.language = chooser.language(logits);
    write_prompt();
    // A prompt goes before the start token, which must then be computed again.
    if (position != start_position_) {
      computed_ = 0;
      return;
    }
  }
  if (position == start_position_) no_speech_ = chooser.no_speech_probability(logits);
  if (position != size() - 1) return;
  append(chooser.choose(logits, {output(), settings_.timestamps, settings_.temperature,
                                 DrawNoise(settings_.seed, settings_.window, tokens_.size())}));
}

void WindowDecoder::append(TokenLogprob choice) {
  logprob_sum_ += choice.logprob;
  ++chosen_;
  if (choice.token == special_.end) {
    is_done_ = true;
    return;
  }
  tokens_.push_back(choice.token);
  logprobs_.push_back(choice.logprob);
  is_done_ = size() == limit_;
  cut_loop();
}

/// Ends an output that is caught in a loop, and keeps the first time round.
void WindowDecoder::cut_loop() {
  const int periods = std::min(kLongestPeriod, static_cast<int>(output().size()) - 1);
  repeated_ = 0;
  for (int period = 1; period <= periods; ++period) {
    int& run = runs_[period - 1];
    run = tokens_[size() - 1 - period] == tokens_.back() ? run + 1 : 0;
    repeated_ = std::max(repeated_, run);
  }
  if (repeated_ < loop_length(settings_.frames)) return;
  tokens_.resize(size() - repeated_);
  logprobs_.resize(output().size());
  is_done_ = true;
}

}  // namespace tokenmill
