#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "service/transcription.h"

namespace tokenmill {

class Pauses;

/// Transcribes speech while it is still going on, without a clock or a thread of its own.
///
/// Each step hears the current utterance again from its start, with the words that are already
/// given out as the forced start of its output, so none is revised or repeated. It gives out the
/// words that the step before had heard too. A pause ends the utterance and frees its samples.
class LiveTranscript {
 public:
  struct Model {
    /// Transcribes all of `samples`, which are at most one window.
    std::function<SpeechUpdate(SpeechRequest request, std::span<const float> samples)> hear;
    std::function<std::string_view(TokenId token)> spell;
  };

  /// New sound between two steps, and so the least that is heard past a word before it is given
  /// out.
  static constexpr size_t kStepSamples = kSpeechSampleRate * 2 / 5;

  LiveTranscript(Model model, SpeechRequest request)
      : model_(std::move(model)), request_(std::move(request)) {}

  /// How many samples append() takes now: what is left of a window.
  size_t room() const { return kSpeechWindowSamples - samples_.size(); }
  size_t unheard() const { return samples_.size() - heard_; }
  void append(std::span<const float> samples);

  /// Runs the model once. The event has segments if an utterance ended.
  TranscriptEvent step();

  /// For a stream that has stalled: gives out the words that wait for more sound.
  TranscriptEvent release();

  /// For a stream that has ended.
  TranscriptEvent finish();

 private:
  /// With the punctuation before it, which is not certain until the word is heard.
  struct Word {
    std::vector<TokenId> tokens;
    std::string text;
  };

  SpeechUpdate hear(SpeechRequest request, size_t samples);
  SpeechRequest continuation() const;
  std::span<const TokenId> new_tokens(const SpeechUpdate& update) const;
  std::vector<Word> split_words(std::span<const TokenId> tokens) const;
  TranscriptEvent continue_utterance();
  TranscriptEvent end_utterance(size_t end, const Pauses& pauses);
  TranscriptEvent give_out(size_t words);
  TranscriptEvent event_with(std::string text) const;
  void drop_samples(size_t count);

  Model model_;
  SpeechRequest request_;
  std::string language_;  ///< The latest that was detected.
  int64_t dropped_ = 0;   ///< Samples before the utterance.
  std::vector<float> samples_;
  size_t heard_ = 0;  ///< Of those, by the last step.
  Word given_;        ///< All that was given out of the utterance.
  std::vector<Word> pending_;
  size_t carried_ = 0;  ///< How many of those were heard by two steps already.
};

}  // namespace tokenmill
