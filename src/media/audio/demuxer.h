#pragma once

#include <exception>
#include <memory>

#include "media/audio/audio_input.h"
#include "media/audio/ffmpeg.h"

namespace tokenmill {

/// The packets of a recording's sound track.
class Demuxer {
 public:
  explicit Demuxer(std::unique_ptr<AudioInput> input);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  const AVStream& track() const { return *track_; }

  /// Null at the end. The packet lasts until the next call.
  const AVPacket* next();

  size_t index_bytes() const;

 private:
  static int read_input(void* opaque, uint8_t* out, int room);
  static int64_t seek_input(void* opaque, int64_t offset, int whence);

  void open();
  void choose_track();
  void check_index() const;
  void rethrow_failure() const;

  const Ffmpeg& av_ = ffmpeg();
  std::unique_ptr<AudioInput> input_;
  FfmpegPtr<AVIOContext> io_;
  FfmpegPtr<AVFormatContext> container_;
  FfmpegPtr<AVPacket> packet_;
  const AVFormatContext* opening_ = nullptr;  ///< While its header is read.
  const AVStream* track_ = nullptr;
  size_t packet_bytes_ = 0;
  std::exception_ptr failure_;  ///< Of a callback, which must not throw through C.
};

}  // namespace tokenmill
