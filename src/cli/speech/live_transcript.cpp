#include "cli/speech/live_transcript.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "base/strings.h"
#include "cli/speech/pauses.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

constexpr size_t kLiveSecond = kSpeechSampleRate;
/// A step's time grows with its utterance, so past this one is cut even without a pause.
constexpr size_t kLongestUtterance = 15 * kLiveSecond;
/// The decoder's context is 448 tokens, of which a prompt may take half.
constexpr size_t kMostGivenTokens = 200;
/// With steps up to this long, a word can wait for one more and still lag under two seconds.
constexpr size_t kQuickStepSamples = kLiveSecond * 44 / 100;
/// What is kept of sound without words, as one may be starting at its end.
constexpr size_t kWordlessSamples = 2 * kLiveSecond;
/// With this much of an utterance, the language is taken as known.
constexpr size_t kLanguageSamples = 4 * kLiveSecond;

double live_seconds(int64_t samples) {
  return static_cast<double>(samples) / kSpeechSampleRate;
}

bool is_word_character(char32_t code) {
  if (code < 0x80) return std::isalnum(static_cast<int>(code)) != 0;
  const bool is_punctuation = (code >= 0x2000 && code <= 0x206F) ||
                              (code >= 0x3000 && code <= 0x303F) ||
                              (code >= 0xFF00 && code <= 0xFF1F);
  return code >= 0xC0 && code != kReplacementCharacter && !is_punctuation;
}

/// Thai to Myanmar, Khmer, and the scripts of China and Japan.
bool is_written_without_spaces(char32_t code) {
  return (code >= 0x0E00 && code <= 0x109F) || (code >= 0x1780 && code <= 0x17FF) ||
         (code >= 0x3040 && code <= 0x9FFF);
}

std::string letters_of(std::string_view text) {
  std::string letters;
  while (!text.empty()) {
    if (const char32_t code = take_char(text).code; is_word_character(code))
      append_utf8(letters, code);
  }
  return lowercase(letters);
}

bool completes_word(std::string_view word, std::string_view next) {
  if (word.empty() || !is_word_character(last_char(word).code)) return false;
  if (next.empty() || is_written_without_spaces(last_char(word).code)) return true;
  // An apostrophe goes on with its word.
  const Utf8Char first = first_char(next);
  return first.status == Utf8Status::valid && first.code != '\'' && !is_word_character(first.code);
}

}  // namespace

void LiveTranscript::append(std::span<const float> samples) {
  samples_.insert(samples_.end(), samples.begin(), samples.end());
}

TranscriptEvent LiveTranscript::step() {
  const Pauses pauses(samples_);
  // No word that was given out reaches past what has been heard.
  std::optional<size_t> cut = pauses.find_cut(heard_);
  if (!cut &&
      (samples_.size() >= kLongestUtterance || given_.tokens.size() >= kMostGivenTokens * 3 / 4)) {
    cut = pauses.quietest_from(std::max(heard_, samples_.size() * 3 / 4));
  }
  return cut ? end_utterance(*cut, pauses) : continue_utterance();
}

TranscriptEvent LiveTranscript::release() {
  carried_ = 0;
  return give_out(pending_.size());
}

TranscriptEvent LiveTranscript::finish() {
  TranscriptEvent event = end_utterance(samples_.size(), Pauses(samples_));
  event.last = true;
  return event;
}

SpeechUpdate LiveTranscript::hear(SpeechRequest request, size_t samples) {
  SpeechUpdate update = model_.hear(std::move(request), std::span(samples_).first(samples));
  if (update.text.empty()) return update;
  language_ = update.language;
  if (request_.language.empty() && samples >= kLanguageSamples) request_.language = language_;
  return update;
}

SpeechRequest LiveTranscript::continuation() const {
  SpeechRequest request = request_;
  request.single_window = true;
  request.timestamps = false;
  request.prefix = given_.tokens;
  for (const Word& word : pending_) {
    request.draft.insert(request.draft.end(), word.tokens.begin(), word.tokens.end());
  }
  return request;
}

std::span<const TokenId> LiveTranscript::new_tokens(const SpeechUpdate& update) const {
  if (update.segments.empty()) return {};
  const std::span<const TokenId> tokens = update.segments.front().tokens;
  return tokens.subspan(std::min(tokens.size(), given_.tokens.size()));
}

std::vector<LiveTranscript::Word> LiveTranscript::split_words(
    std::span<const TokenId> tokens) const {
  std::vector<Word> words;
  Word word;
  for (size_t i = 0; i < tokens.size(); ++i) {
    word.tokens.push_back(tokens[i]);
    word.text += model_.spell(tokens[i]);
    if (completes_word(word.text, i + 1 < tokens.size() ? model_.spell(tokens[i + 1]) : "")) {
      words.push_back(std::exchange(word, {}));
    }
  }
  return words;
}

TranscriptEvent LiveTranscript::continue_utterance() {
  // Bounds the time that a step can lose in a loop. Some scripts take three tokens for a letter.
  constexpr size_t kSamplesPerToken = kLiveSecond / 40;
  SpeechRequest request = continuation();
  request.max_tokens = static_cast<int>(request.draft.size() + unheard() / kSamplesPerToken + 1);
  const std::string earlier_language = language_;
  const SpeechUpdate update = hear(std::move(request), samples_.size());
  const bool is_quick = unheard() <= kQuickStepSamples;
  heard_ = samples_.size();
  const size_t waited = std::exchange(carried_, 0);
  const std::vector<Word> earlier = std::exchange(pending_, split_words(new_tokens(update)));
  if (pending_.empty()) {
    if (given_.tokens.empty() && heard_ > kWordlessSamples) drop_samples(heard_ - kWordlessSamples);
    return event_with("");
  }
  if (language_ != earlier_language) return event_with("");

  // A word that both steps have is certain. One that has changed gets a third step if there is
  // time, and has then been heard to its end, unless it is the last.
  const auto letters = [](const Word& word) { return letters_of(word.text); };
  const size_t agreed =
      std::ranges::mismatch(pending_, earlier, {}, letters, letters).in1 - pending_.begin();
  const size_t due = is_quick ? waited : earlier.size();
  const size_t words = std::max(agreed, std::min(due, pending_.size() - 1));
  carried_ = earlier.size() - std::min(words, earlier.size());
  return give_out(words);
}

TranscriptEvent LiveTranscript::end_utterance(size_t end, const Pauses& pauses) {
  // A long stretch that waits whole, as when catching up, is heard as a recording is.
  const bool is_backlog = given_.tokens.empty() && end > kLongestUtterance;
  SpeechUpdate update = hear(is_backlog ? request_ : continuation(), end);
  if (!is_backlog && !(update.text.empty() && given_.tokens.empty())) {
    update.text.clear();
    for (const TokenId token : new_tokens(update)) update.text += model_.spell(token);
    update.text = to_valid_utf8(update.text);
    update.segments.resize(1);
    const Pauses::Range sound = pauses.sound_before(end);
    SpeechSegment& segment = update.segments.front();
    segment.start = live_seconds(sound.start);
    segment.end = live_seconds(sound.end);
    segment.text = to_valid_utf8(given_.text) + update.text;
  }
  TranscriptEvent event = event_with(std::move(update.text));
  event.segments = std::move(update.segments);
  for (SpeechSegment& segment : event.segments) {
    segment.seek += dropped_ * 100 / kSpeechSampleRate;
    segment.start += live_seconds(dropped_);
    segment.end += live_seconds(dropped_);
  }
  given_ = {};
  pending_.clear();
  carried_ = 0;
  drop_samples(end);
  return event;
}

TranscriptEvent LiveTranscript::give_out(size_t words) {
  std::string text;
  auto next = pending_.begin();
  for (; next != pending_.begin() + words; ++next) {
    const Word& word = *next;
    if (given_.tokens.size() + word.tokens.size() > kMostGivenTokens) break;
    given_.tokens.insert(given_.tokens.end(), word.tokens.begin(), word.tokens.end());
    text += word.text;
  }
  given_.text += text;
  pending_.erase(pending_.begin(), next);
  return event_with(to_valid_utf8(text));
}

TranscriptEvent LiveTranscript::event_with(std::string text) const {
  return {.text = std::move(text),
          .language = language_,
          .seconds = live_seconds(dropped_ + std::ssize(samples_))};
}

void LiveTranscript::drop_samples(size_t count) {
  samples_.erase(samples_.begin(), samples_.begin() + count);
  dropped_ += static_cast<int64_t>(count);
  heard_ -= std::min(heard_, count);
}

}  // namespace tokenmill
