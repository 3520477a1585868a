#ifdef TOKENMILL_FFMPEG

#include "media/audio/resampler.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"
#include "media/audio/audio.h"

namespace tokenmill {
namespace {

int resampler_checked(int status) {
  if (status < 0) fail<UsageError>("cannot resample the recording: {}", ffmpeg_error_text(status));
  return status;
}

}  // namespace

Resampler::Resampler(const AVFrame& frame)
    : rate_(frame.sample_rate), channels_(frame.ch_layout.nb_channels), format_(frame.format) {
  if (rate_ < kLowestAudioRate || rate_ > kHighestAudioRate) {
    fail<UsageError>("the recording's sample rate is {} Hz, and must be from {} to {}", rate_,
                     kLowestAudioRate, kHighestAudioRate);
  }
  if (channels_ > kMaxAudioChannels) {
    fail<UsageError>("the recording has {} channels, and may have {}", channels_,
                     kMaxAudioChannels);
  }
  const Ffmpeg& av = ffmpeg();
  AVChannelLayout mono{};
  AVChannelLayout layout{};
  av.av_channel_layout_default(&mono, 1);
  av.av_channel_layout_default(&layout, channels_);
  SwrContext* context = nullptr;
  resampler_checked(av.swr_alloc_set_opts2(&context, &mono, AV_SAMPLE_FMT_FLT, kAudioSampleRate,
                                           &layout, static_cast<AVSampleFormat>(format_), rate_, 0,
                                           nullptr));
  context_.reset(context);
  // A channel may be a speaker's microphone, whatever the file calls it.
  const std::vector<double> weights(channels_, 1.0 / channels_);
  resampler_checked(av.swr_set_matrix(context, weights.data(), channels_));
  resampler_checked(av.swr_init(context));
}

bool Resampler::takes(const AVFrame& frame) const {
  return frame.sample_rate == rate_ && frame.ch_layout.nb_channels == channels_ &&
         frame.format == format_;
}

void Resampler::convert(const AVFrame* frame, std::vector<float>& samples) {
  const Ffmpeg& av = ffmpeg();
  const int given = frame != nullptr ? frame->nb_samples : 0;
  const int room = resampler_checked(av.swr_get_out_samples(context_.get(), given));
  const size_t start = samples.size();
  samples.resize(start + room);
  auto* out = reinterpret_cast<uint8_t*>(samples.data() + start);
  const auto** in = frame != nullptr ? const_cast<const uint8_t**>(frame->extended_data) : nullptr;
  samples.resize(start + resampler_checked(av.swr_convert(context_.get(), &out, room, in, given)));
  for (float& sample : std::span(samples).subspan(start)) {
    sample = std::isnan(sample) ? 0 : std::clamp(sample, -1.0F, 1.0F);
  }
}

}  // namespace tokenmill

#endif
