#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/token.h"
#include "engine/generation.h"

namespace tokenmill {

inline constexpr int kSpeechSampleRate = 16000;
/// What the model hears at once.
inline constexpr int kSpeechWindowSamples = 30 * kSpeechSampleRate;

struct SpeechRequest {
  bool translate = false;  ///< Into English.
  /// A code such as "de" or "pt-BR", or an English name. Empty to detect it.
  std::string language;
  /// Text that guides the spelling and style of every window. Only its last 223 tokens count.
  std::string prompt;
  float temperature = 0;  ///< 0 is greedy.
  std::optional<uint64_t> seed;
  /// Without them a window is one segment. A recording of more than one window always has them.
  bool timestamps = true;
  bool word_times = false;  ///< Fills SpeechSegment::words.
  uint64_t tenant = 0;      ///< Tenants share the engine fairly.

  // For live speech, which submits the same window again as it grows. Both apply to the first
  // window, and hold tokens as SpeechSegment::tokens does.
  /// What the output must start with. It is part of the segments and the text.
  std::vector<TokenId> prefix;
  /// What probably follows the prefix. It saves time where it is right, and changes no result.
  std::vector<TokenId> draft;
  std::optional<int> max_tokens;  ///< For each window, after the prefix.
  /// Ends after one window, and reports its unfinished last segment too. Only a sample of the
  /// window's padding is encoded, so time follows the sound's length, and a few tokens may differ.
  bool single_window = false;
};

struct SpeechWord {
  std::string text;  ///< With the space before it and its punctuation.
  double start = 0;
  double end = 0;
};

struct SpeechSegment {
  int64_t seek = 0;  ///< Where its window starts, in hundredths of a second.
  double start = 0;  ///< In seconds, as is the next.
  double end = 0;
  std::string text;             ///< As decoded: in most languages it starts with a space.
  std::vector<TokenId> tokens;  ///< With its timestamps.
  std::vector<float> logprobs;  ///< Of each token; 0 for those of the prefix.
  std::vector<SpeechWord> words;
  // Of the whole window.
  float avg_logprob = 0;
  float no_speech_prob = 0;
  float compression_ratio = 0;
};

/// What happened since the last Transcription::take().
struct SpeechUpdate {
  /// Whole characters that will not be revised. Joined, they equal the segments' joined texts.
  std::string text;
  std::vector<SpeechSegment> segments;  ///< They come when their window is done.
  std::optional<FinishReason> finish;   ///< Once set, it is set in every later update.
  std::string error;                    ///< The cause, with FinishReason::error.

  // Totals, repeated in every update.
  std::string language;  ///< A code. Empty until it is detected, which silence never does.
  int prompt_tokens = 0;
  int generated_tokens = 0;
  std::optional<Instant> first_scheduled;
};

/// The consumer's end of a running request. The engine never waits for it. One thread at a time may
/// give it samples, and any may do the rest. Destroying it cancels the request.
class Transcription {
 public:
  /// The most memory that it holds if it is given samples, a minute at most at a time, only while
  /// it wants them. Below that, it holds fewer bytes than the samples so far and one window's.
  static constexpr size_t kMostBytes = size_t{40} << 20;

  virtual ~Transcription() = default;

  /// Mono samples in [-1, 1]. How they are cut into calls changes no result. Their spectrogram is
  /// computed here, on the caller's thread, and they are not kept.
  virtual void append(std::span<const float> samples) = 0;
  virtual void end_input() = 0;

  /// False while it has all that its next window needs, which is ten minutes: the loudest moment
  /// sets the spectrogram's floor. `on_update` is called when this turns true.
  virtual bool wants_samples() const = 0;

  /// Never blocks; the update may be empty.
  virtual SpeechUpdate take() = 0;

  /// Blocks until there is text, a segment or a finish, or until it wants samples.
  virtual SpeechUpdate wait() = 0;
};

}  // namespace tokenmill
