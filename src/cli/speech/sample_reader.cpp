#include "cli/speech/sample_reader.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "base/descriptor.h"
#include "media/audio/audio.h"

namespace tokenmill {

struct SampleReader::Shared {
  /// Past this the writer waits.
  static constexpr size_t kMostSamples = 600 * kAudioSampleRate;

  void decode(int descriptor) {
    const std::unique_ptr<AudioDecoder> decoder = open_audio_stream(descriptor);
    std::vector<float> decoded;
    for (bool more = true; more; decoded.clear()) {
      more = decoder->read(decoded, 1);
      std::unique_lock lock(mutex);
      changed.wait(lock, [this] { return abandoned || samples.size() < kMostSamples; });
      if (abandoned) return;
      samples.insert(samples.end(), decoded.begin(), decoded.end());
      if (samples.size() >= wanted) changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<float> samples;
  size_t wanted = 0;
  bool ended = false;
  bool abandoned = false;
  std::exception_ptr failure;
};

SampleReader::SampleReader(int descriptor) : shared_(std::make_shared<Shared>()) {
  // Detached, because nothing ends a read from a pipe that its writer holds open.
  std::thread([shared = shared_, descriptor] {
    const Descriptor input(descriptor);
    std::exception_ptr failure;
    try {
      shared->decode(input.get());
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    const std::lock_guard lock(shared->mutex);
    shared->failure = std::move(failure);
    shared->ended = true;
    shared->changed.notify_all();
  }).detach();
}

SampleReader::~SampleReader() {
  const std::lock_guard lock(shared_->mutex);
  shared_->abandoned = true;
  shared_->changed.notify_all();
}

void SampleReader::wait_for(size_t count, std::chrono::milliseconds time) {
  std::unique_lock lock(shared_->mutex);
  shared_->wanted = count;
  shared_->changed.wait_for(lock, time,
                            [&] { return shared_->ended || shared_->samples.size() >= count; });
}

void SampleReader::wait_out_burst() {
  constexpr std::chrono::milliseconds kTime(250);
  for (size_t count = 0; waiting() >= count && !has_ended();) {
    count = waiting() + 2 * kAudioSampleRate;
    wait_for(count, kTime);
  }
}

size_t SampleReader::waiting() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->samples.size();
}

bool SampleReader::has_ended() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->ended;
}

std::vector<float> SampleReader::take(size_t count) {
  const std::lock_guard lock(shared_->mutex);
  std::deque<float>& samples = shared_->samples;
  if (samples.empty() && shared_->failure) std::rethrow_exception(shared_->failure);
  const auto end = samples.begin() + static_cast<ptrdiff_t>(std::min(count, samples.size()));
  std::vector<float> taken(samples.begin(), end);
  samples.erase(samples.begin(), end);
  shared_->changed.notify_all();
  return taken;
}

}  // namespace tokenmill
