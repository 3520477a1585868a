#include "media/audio/audio.h"

#include "base/error.h"

#ifdef TOKENMILL_FFMPEG

#include <algorithm>
#include <optional>

#include "media/audio/demuxer.h"
#include "media/audio/resampler.h"

namespace tokenmill {
namespace {

/// A codec's tables and frames.
constexpr size_t kAudioCodecBytes = size_t{1} << 20;
/// Of all channels together. FLAC's largest frame has half of this.
constexpr int64_t kMaxFrameSamples = 1 << 20;
/// Each costs a new filter. Joined files have a few, and a recording earns one more each second.
constexpr int kFreeFormatChanges = 64;
/// Packets may be tiny or damaged, and a caller must still get to stop or to serve others.
constexpr int kMostStepsPerRead = 4096;

void check_audio_length(double seconds, double max_seconds) {
  if (seconds <= max_seconds) return;
  fail<UsageError>("the recording is longer than the limit of {:g} hours", max_seconds / 3600);
}

class FfmpegDecoder final : public AudioDecoder {
 public:
  FfmpegDecoder(std::unique_ptr<AudioInput> input, double max_seconds)
      : demuxer_(std::move(input)),
        max_seconds_(max_seconds),
        frame_(ffmpeg_owned(av_.av_frame_alloc())) {
    const AVStream& track = demuxer_.track();
    const char* name = av_.avcodec_get_name(track.codecpar->codec_id);
    const AVCodec* codec = av_.avcodec_find_decoder(track.codecpar->codec_id);
    if (codec == nullptr) fail<UsageError>("the installed FFmpeg cannot decode {}", name);
    codec_ = ffmpeg_owned(av_.avcodec_alloc_context3(codec));
    int status = av_.avcodec_parameters_to_context(codec_.get(), track.codecpar);
    codec_->pkt_timebase = track.time_base;
    codec_->thread_count = 1;
    codec_->max_samples = kMaxFrameSamples;
    if (status >= 0) status = av_.avcodec_open2(codec_.get(), codec, nullptr);
    if (status < 0) fail<UsageError>("the recording's {} header is damaged", name);
  }

  bool read(std::vector<float>& samples, size_t count) override {
    const size_t start = samples.size();
    for (int step = 0; step < kMostStepsPerRead && !ended_ && samples.size() - start < count;
         ++step) {
      const size_t before = samples.size();
      advance(samples);
      seconds_ += static_cast<double>(samples.size() - before) / kAudioSampleRate;
      check_audio_length(seconds_, max_seconds_);
    }
    if (ended_ && seconds_ == 0)
      fail<UsageError>("the recording has no samples that can be decoded");
    return !ended_;
  }

  size_t held_bytes() const override { return kAudioCodecBytes + demuxer_.index_bytes(); }

 private:
  /// Takes a frame from the codec, or else gives it a packet.
  void advance(std::vector<float>& samples) {
    if (av_.avcodec_receive_frame(codec_.get(), frame_.get()) >= 0) {
      convert(frame_.get(), samples);
    } else if (drained_) {
      convert(nullptr, samples);
      ended_ = true;
    } else {
      const AVPacket* packet = demuxer_.next();
      drained_ = packet == nullptr;
      av_.avcodec_send_packet(codec_.get(), packet);
    }
  }

  void convert(const AVFrame* frame, std::vector<float>& samples) {
    if (resampler_ && (frame == nullptr || !resampler_->takes(*frame))) {
      resampler_->convert(nullptr, samples);
      resampler_.reset();
    }
    if (frame == nullptr) return;
    if (!resampler_) {
      if (++formats_ > kFreeFormatChanges + seconds_) {
        fail<UsageError>("the recording is damaged: its sample rate or channels keep changing");
      }
      resampler_.emplace(*frame);
    }
    resampler_->convert(frame, samples);
  }

  const Ffmpeg& av_ = ffmpeg();
  Demuxer demuxer_;
  const double max_seconds_;
  FfmpegPtr<AVFrame> frame_;
  FfmpegPtr<AVCodecContext> codec_;
  std::optional<Resampler> resampler_;
  double seconds_ = 0;
  int formats_ = 0;
  bool drained_ = false;
  bool ended_ = false;
};

}  // namespace

double measure_audio(std::string_view bytes, double max_seconds,
                     const std::atomic<bool>& cancelled) {
  /// No packet is longer than FLAC's can be, so a larger step is a gap.
  constexpr double kLongestPacketSeconds = 65535.0 / kLowestAudioRate;
  Demuxer demuxer(std::make_unique<AudioInput>(bytes));
  double seconds = 0;
  std::optional<double> previous;
  for (const AVPacket* packet = demuxer.next(); packet != nullptr && !cancelled;
       packet = demuxer.next()) {
    if (packet->pts == AV_NOPTS_VALUE) continue;
    const double time = static_cast<double>(packet->pts) * av_q2d(demuxer.track().time_base);
    const double step = time - previous.value_or(time);
    previous = time;
    if (step > 0 && step <= kLongestPacketSeconds) seconds += step;
    check_audio_length(seconds, max_seconds);
  }
  return seconds;
}

std::unique_ptr<AudioDecoder> open_audio(std::string_view bytes, double max_seconds) {
  return std::make_unique<FfmpegDecoder>(std::make_unique<AudioInput>(bytes), max_seconds);
}

std::unique_ptr<AudioDecoder> open_audio_stream(int descriptor) {
  return std::make_unique<FfmpegDecoder>(std::make_unique<AudioInput>(descriptor), kAnyAudioLength);
}

}  // namespace tokenmill

#else

namespace tokenmill {

namespace {

[[noreturn]] void fail_without_ffmpeg() {
  fail("this build cannot decode recordings: it was made without FFmpeg's headers");
}

}  // namespace

double measure_audio(std::string_view /*bytes*/, double /*max_seconds*/,
                     const std::atomic<bool>& /*cancelled*/) {
  fail_without_ffmpeg();
}

std::unique_ptr<AudioDecoder> open_audio(std::string_view /*bytes*/, double /*max_seconds*/) {
  fail_without_ffmpeg();
}

std::unique_ptr<AudioDecoder> open_audio_stream(int /*descriptor*/) {
  fail_without_ffmpeg();
}

}  // namespace tokenmill

#endif
