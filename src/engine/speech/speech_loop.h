#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/engine.h"
#include "engine/speech/speech_job.h"
#include "engine/speech/speech_turns.h"
#include "model/whisper/whisper.h"

namespace tokenmill {

/// The speech engine's thread. It alone touches the model, and it sleeps without work. A turn is
/// one slice of one window's encoding, or one step for all the windows that are being decoded. A
/// job holds one of the decoder's slots for a window, and then queues again.
class SpeechLoop {
 public:
  /// `model`, which has `slots` reserved, and `special` must outlive it.
  SpeechLoop(Whisper& model, const SpeechTokens& special, int slots);
  SpeechLoop(const SpeechLoop&) = delete;
  SpeechLoop& operator=(const SpeechLoop&) = delete;
  ~SpeechLoop();

  const std::shared_ptr<Doorbell>& doorbell() const { return doorbell_; }
  void enqueue(std::unique_ptr<SpeechJob> job);
  EngineStats stats() const;

 private:
  using Jobs = std::list<std::unique_ptr<SpeechJob>>;
  static constexpr int kNoSlot = -1;

  void run();
  /// False if there was nothing to do.
  bool take_turn();
  void gather_jobs();
  Jobs::iterator next_to_encode();
  void open_window(Jobs::iterator queued);
  void decode(const std::vector<int>& slots);
  void end_all(FinishReason reason, const std::string& error);

  Whisper& model_;
  TokenChooser chooser_;
  SpeechTurns turns_;
  Jobs queue_;
  std::vector<std::unique_ptr<SpeechJob>> slots_;
  int encoding_ = kNoSlot;
  int touched_slots_ = 0;
  uint64_t steps_ = 0;

  std::shared_ptr<Doorbell> doorbell_ = std::make_shared<Doorbell>();
  std::atomic<bool> is_stopping_ = false;
  mutable std::mutex mutex_;
  Jobs arrivals_;
  EngineStats stats_;
  std::thread thread_;
};

}  // namespace tokenmill
