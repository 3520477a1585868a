#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "engine/speech/spectrogram.h"
#include "engine/speech/transcription.h"

namespace tokenmill {

/// Wakes the engine's thread. A ring is kept until it is heard.
class Doorbell {
 public:
  void ring() {
    is_rung_ = true;
    is_rung_.notify_one();
  }
  void wait() const { is_rung_.wait(false); }
  void reset() { is_rung_ = false; }

 private:
  std::atomic<bool> is_rung_ = false;
};

/// All that the engine's thread and a consumer share: frames one way, and results the other. Either
/// may go away first.
class SpeechChannel {
 public:
  SpeechChannel(int mel_bins, std::shared_ptr<Doorbell> engine, std::function<void()> on_update);

  /// The consumer's end.
  static std::unique_ptr<Transcription> open(std::shared_ptr<SpeechChannel> channel);

  bool cancelled() const { return cancelled_; }

  /// As in Spectrogram.
  bool has_window() const;
  AudioWindow window() const;
  void advance(int frames);

  /// Moves the text and the segments out of `update`, and copies its other fields.
  void post(SpeechUpdate& update);

 private:
  class Consumer;

  bool wants_samples() const { return !spectrogram_.has_window() && !unread_.finish; }
  bool has_news() const {
    return !unread_.text.empty() || !unread_.segments.empty() || unread_.finish;
  }
  void notify();

  int mel_bins_;
  std::shared_ptr<Doorbell> engine_;
  std::atomic<bool> cancelled_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Spectrogram spectrogram_;
  SpeechUpdate unread_;

  // Recursive, and the callback shared, because the callback may destroy the Transcription.
  std::recursive_mutex callback_mutex_;
  std::shared_ptr<const std::function<void()>> on_update_;
};

}  // namespace tokenmill
