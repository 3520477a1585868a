#include "engine/speech/speech_channel.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include "base/log.h"
#include "media/mel.h"

namespace tokenmill {

class SpeechChannel::Consumer final : public Transcription {
 public:
  explicit Consumer(std::shared_ptr<SpeechChannel> channel)
      : channel_(std::move(channel)), mel_(channel_->mel_bins_) {}
  Consumer(const Consumer&) = delete;
  Consumer& operator=(const Consumer&) = delete;

  ~Consumer() override {
    channel_->cancelled_ = true;
    channel_->engine_->ring();
    const std::lock_guard lock(channel_->callback_mutex_);
    channel_->on_update_.reset();
  }

  void append(std::span<const float> samples) override {
    // In pieces, so that the copies on the way stay small.
    constexpr size_t kPiece = 4 * kSpeechSampleRate;
    for (size_t first = 0; first < samples.size() && !has_ended_; first += kPiece) {
      deliver(mel_.append(samples.subspan(first, std::min(kPiece, samples.size() - first))));
    }
  }

  void end_input() override {
    if (!std::exchange(has_ended_, true)) deliver(mel_.finish(kSpeechWindowSamples));
  }

  bool wants_samples() const override {
    const std::lock_guard lock(channel_->mutex_);
    return channel_->wants_samples();
  }

  SpeechUpdate take() override {
    const std::lock_guard lock(channel_->mutex_);
    SpeechUpdate& unread = channel_->unread_;
    std::string text = std::exchange(unread.text, {});
    std::vector<SpeechSegment> segments = std::exchange(unread.segments, {});
    SpeechUpdate update = unread;
    update.text = std::move(text);
    update.segments = std::move(segments);
    return update;
  }

  SpeechUpdate wait() override {
    std::unique_lock lock(channel_->mutex_);
    channel_->changed_.wait(lock,
                            [&] { return channel_->has_news() || channel_->wants_samples(); });
    lock.unlock();
    return take();
  }

 private:
  void deliver(std::span<const float> frames) {
    const std::lock_guard lock(channel_->mutex_);
    if (channel_->unread_.finish) return;
    Spectrogram& spectrogram = channel_->spectrogram_;
    spectrogram.append(frames);
    if (has_ended_) spectrogram.end(mel_.samples() / kMelHop);
    if (spectrogram.has_window()) channel_->engine_->ring();
  }

  std::shared_ptr<SpeechChannel> channel_;
  MelStream mel_;
  bool has_ended_ = false;
};

SpeechChannel::SpeechChannel(int mel_bins, std::shared_ptr<Doorbell> engine,
                             std::function<void()> on_update)
    : mel_bins_(mel_bins), engine_(std::move(engine)), spectrogram_(mel_bins) {
  if (on_update) on_update_ = std::make_shared<std::function<void()>>(std::move(on_update));
}

std::unique_ptr<Transcription> SpeechChannel::open(std::shared_ptr<SpeechChannel> channel) {
  return std::make_unique<Consumer>(std::move(channel));
}

bool SpeechChannel::has_window() const {
  const std::lock_guard lock(mutex_);
  return spectrogram_.has_window();
}

AudioWindow SpeechChannel::window() const {
  const std::lock_guard lock(mutex_);
  return spectrogram_.window();
}

void SpeechChannel::advance(int frames) {
  std::unique_lock lock(mutex_);
  spectrogram_.advance(frames);
  const bool is_wanting = wants_samples();
  lock.unlock();
  if (is_wanting) notify();
}

void SpeechChannel::post(SpeechUpdate& update) {
  std::unique_lock lock(mutex_);
  const bool had_news = has_news();
  std::string text = std::move(unread_.text) + std::exchange(update.text, {});
  std::vector<SpeechSegment> segments = std::move(unread_.segments);
  std::ranges::move(update.segments, std::back_inserter(segments));
  update.segments.clear();
  unread_ = update;
  unread_.text = std::move(text);
  unread_.segments = std::move(segments);
  if (update.finish) spectrogram_ = Spectrogram(mel_bins_);
  const bool is_new = !had_news && has_news();
  lock.unlock();
  if (is_new) notify();
}

void SpeechChannel::notify() {
  changed_.notify_all();
  const std::lock_guard lock(callback_mutex_);
  try {
    if (const auto on_update = on_update_) (*on_update)();
  } catch (const std::exception& error) {
    log_warning("cancelling a transcription whose consumer failed: {}", error.what());
    cancelled_ = true;
  }
}

}  // namespace tokenmill
