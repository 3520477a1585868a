#ifdef TOKENMILL_FFMPEG

#include "media/audio/demuxer.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/error.h"

namespace tokenmill {
namespace {

/// None of these is a playlist, and mov's references to other files are off unless asked for.
constexpr const char* kAudioContainers = "wav,mp3,aac,flac,ogg,mov,matroska";

constexpr auto kAudioCodecs = std::to_array<AVCodecID>({
    AV_CODEC_ID_PCM_U8,    AV_CODEC_ID_PCM_S16LE, AV_CODEC_ID_PCM_S16BE, AV_CODEC_ID_PCM_S24LE,
    AV_CODEC_ID_PCM_S24BE, AV_CODEC_ID_PCM_S32LE, AV_CODEC_ID_PCM_F32LE, AV_CODEC_ID_PCM_F64LE,
    AV_CODEC_ID_PCM_ALAW,  AV_CODEC_ID_PCM_MULAW, AV_CODEC_ID_ADPCM_MS,  AV_CODEC_ID_ADPCM_IMA_WAV,
    AV_CODEC_ID_GSM_MS,    AV_CODEC_ID_AMR_NB,    AV_CODEC_ID_AMR_WB,    AV_CODEC_ID_MP2,
    AV_CODEC_ID_MP3,       AV_CODEC_ID_AAC,       AV_CODEC_ID_ALAC,      AV_CODEC_ID_FLAC,
    AV_CODEC_ID_VORBIS,    AV_CODEC_ID_OPUS,
});

constexpr int kMaxTracks = 16;
constexpr int kAudioBufferBytes = 32 << 10;
/// A header is read in pieces this small, so that check_index() sees each track's index grow.
constexpr int kHeaderPieceBytes = 512;

size_t index_entries(const AVFormatContext& container) {
  size_t entries = 0;
  for (const AVStream* track : std::span(container.streams, container.nb_streams)) {
    entries += ffmpeg().avformat_index_get_entries_count(track);
  }
  return entries;
}

}  // namespace

Demuxer::Demuxer(std::unique_ptr<AudioInput> input)
    : input_(std::move(input)), packet_(ffmpeg_owned(av_.av_packet_alloc())) {
  auto* buffer = static_cast<uint8_t*>(av_.av_malloc(kAudioBufferBytes));
  if (buffer == nullptr) throw std::bad_alloc();
  io_ = ffmpeg_owned(av_.avio_alloc_context(buffer, kAudioBufferBytes, 0, this, read_input, nullptr,
                                            input_->size() ? seek_input : nullptr));
  open();
  choose_track();
}

int Demuxer::read_input(void* opaque, uint8_t* out, int room) {
  Demuxer& self = *static_cast<Demuxer*>(opaque);
  try {
    if (self.opening_ != nullptr) {
      self.check_index();
      room = std::min(room, kHeaderPieceBytes);
    }
    const size_t count = self.input_->read({out, static_cast<size_t>(room)});
    return count > 0 ? static_cast<int>(count) : AVERROR_EOF;
  } catch (const std::exception&) {
    self.failure_ = std::current_exception();
    return AVERROR(EIO);
  }
}

int64_t Demuxer::seek_input(void* opaque, int64_t offset, int whence) {
  AudioInput& input = *static_cast<Demuxer*>(opaque)->input_;
  if (whence == AVSEEK_SIZE) return static_cast<int64_t>(*input.size());
  if (whence != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  input.seek(offset);
  return offset;
}

void Demuxer::open() {
  AVFormatContext* container = ffmpeg_owned(av_.avformat_alloc_context()).release();
  container->pb = io_.get();
  container->io_open = [](AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
    return AVERROR(EPERM);
  };
  container->max_streams = kMaxTracks;
  // FFmpeg would hold back a WAV file's first packets, to see whether they are DTS in disguise.
  container->max_probe_packets = 1;
  AVDictionary* options = nullptr;
  av_.av_dict_set(&options, "format_whitelist", kAudioContainers, 0);
  av_.av_dict_set(&options, "protocol_whitelist", "none", 0);
  if (!input_->size()) av_.av_dict_set(&options, "max_size", "1024", 0);  // Of a WAV packet.
  if (input_->is_endless_wav()) av_.av_dict_set(&options, "ignore_length", "1", 0);

  opening_ = container;
  input_->set_opening(true);
  const int status = av_.avformat_open_input(&container, "", nullptr, &options);
  container_.reset(container);
  input_->set_opening(false);
  opening_ = nullptr;
  av_.av_dict_free(&options);
  rethrow_failure();
  if (status < 0 && input_->position() == 0) fail<UsageError>("the recording is empty");
  if (status < 0) {
    fail<UsageError>("the recording is damaged, or is not wav, mp3, flac, ogg, m4a, mp4 or webm");
  }
  check_index();
  io_->eof_reached = 0;  // See set_opening().
}

void Demuxer::choose_track() {
  const std::span tracks(container_->streams, container_->nb_streams);
  const auto is_default = [](const AVStream* track) {
    return (track->disposition & AV_DISPOSITION_DEFAULT) != 0;
  };
  const char* unsupported = nullptr;
  for (const AVStream* track : tracks) {
    if (track->codecpar->codec_type != AVMEDIA_TYPE_AUDIO) continue;
    if (std::ranges::count(kAudioCodecs, track->codecpar->codec_id) == 0) {
      unsupported = av_.avcodec_get_name(track->codecpar->codec_id);
    } else if (track_ == nullptr || (is_default(track) && !is_default(track_))) {
      track_ = track;
    }
  }
  if (track_ == nullptr && unsupported != nullptr) {
    fail<UsageError>("the recording's codec, {}, is not supported", unsupported);
  }
  if (track_ == nullptr) fail<UsageError>("the file has no sound track");
  for (AVStream* track : tracks) {
    if (track != track_) track->discard = AVDISCARD_ALL;
  }
}

/// A few bytes of an MP4 file can declare millions of packets.
void Demuxer::check_index() const {
  const AVFormatContext& container = opening_ != nullptr ? *opening_ : *container_;
  if (input_->size() && index_entries(container) > *input_->size()) {
    fail<UsageError>("the recording is damaged: its index lists more packets than it has bytes");
  }
}

void Demuxer::rethrow_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

const AVPacket* Demuxer::next() {
  while (true) {
    av_.av_packet_unref(packet_.get());
    const int status = av_.av_read_frame(container_.get(), packet_.get());
    rethrow_failure();
    if (status < 0) return nullptr;
    // An index can also list the same bytes again and again.
    packet_bytes_ += std::max(packet_->size, 1);
    if (input_->size() && packet_bytes_ / 2 > *input_->size()) {
      fail<UsageError>("the recording is damaged: its packets have more bytes than the file");
    }
    if (packet_->stream_index == track_->index && packet_->size > 0) return packet_.get();
  }
}

size_t Demuxer::index_bytes() const {
  return index_entries(*container_) * sizeof(AVIndexEntry);
}

}  // namespace tokenmill

#endif
