// FFmpeg's functions, found at run time: linked, its hundred libraries would slow every start.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libswresample/swresample.h>
}

#include <memory>
#include <string>

#include "base/shared_library.h"

namespace tokenmill {

#define TOKENMILL_IMPORT(library, name) decltype(&::name) const name = (library)[#name]

struct Ffmpeg {
  static constexpr const char* kRemedy = "decoding a recording needs FFmpeg's libraries installed";

  // A major version is an ABI, so these are the libraries that the headers describe.
  SharedLibrary util{"libavutil.so." AV_STRINGIFY(LIBAVUTIL_VERSION_MAJOR), kRemedy};
  SharedLibrary resample{"libswresample.so." AV_STRINGIFY(LIBSWRESAMPLE_VERSION_MAJOR), kRemedy};
  SharedLibrary codec{"libavcodec.so." AV_STRINGIFY(LIBAVCODEC_VERSION_MAJOR), kRemedy};
  SharedLibrary format{"libavformat.so." AV_STRINGIFY(LIBAVFORMAT_VERSION_MAJOR), kRemedy};

  TOKENMILL_IMPORT(util, av_channel_layout_default);
  TOKENMILL_IMPORT(util, av_dict_free);
  TOKENMILL_IMPORT(util, av_dict_set);
  TOKENMILL_IMPORT(util, av_frame_alloc);
  TOKENMILL_IMPORT(util, av_frame_free);
  TOKENMILL_IMPORT(util, av_free);
  TOKENMILL_IMPORT(util, av_log_set_level);
  TOKENMILL_IMPORT(util, av_malloc);
  TOKENMILL_IMPORT(util, av_max_alloc);
  TOKENMILL_IMPORT(util, av_strerror);
  TOKENMILL_IMPORT(resample, swr_alloc_set_opts2);
  TOKENMILL_IMPORT(resample, swr_convert);
  TOKENMILL_IMPORT(resample, swr_free);
  TOKENMILL_IMPORT(resample, swr_get_out_samples);
  TOKENMILL_IMPORT(resample, swr_init);
  TOKENMILL_IMPORT(resample, swr_set_matrix);
  TOKENMILL_IMPORT(codec, av_packet_alloc);
  TOKENMILL_IMPORT(codec, av_packet_free);
  TOKENMILL_IMPORT(codec, av_packet_unref);
  TOKENMILL_IMPORT(codec, avcodec_alloc_context3);
  TOKENMILL_IMPORT(codec, avcodec_find_decoder);
  TOKENMILL_IMPORT(codec, avcodec_free_context);
  TOKENMILL_IMPORT(codec, avcodec_get_name);
  TOKENMILL_IMPORT(codec, avcodec_open2);
  TOKENMILL_IMPORT(codec, avcodec_parameters_to_context);
  TOKENMILL_IMPORT(codec, avcodec_receive_frame);
  TOKENMILL_IMPORT(codec, avcodec_send_packet);
  TOKENMILL_IMPORT(format, av_read_frame);
  TOKENMILL_IMPORT(format, avformat_alloc_context);
  TOKENMILL_IMPORT(format, avformat_close_input);
  TOKENMILL_IMPORT(format, avformat_index_get_entries_count);
  TOKENMILL_IMPORT(format, avformat_open_input);
  TOKENMILL_IMPORT(format, avio_alloc_context);
  TOKENMILL_IMPORT(format, avio_context_free);
};

#undef TOKENMILL_IMPORT

/// Loads the libraries at the first call.
const Ffmpeg& ffmpeg();

std::string ffmpeg_error_text(int status);

struct FfmpegDeleter {
  void operator()(AVCodecContext* context) const { ffmpeg().avcodec_free_context(&context); }
  void operator()(AVFormatContext* context) const { ffmpeg().avformat_close_input(&context); }
  void operator()(AVFrame* frame) const { ffmpeg().av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { ffmpeg().av_packet_free(&packet); }
  void operator()(SwrContext* context) const { ffmpeg().swr_free(&context); }
  void operator()(AVIOContext* context) const {
    ffmpeg().av_free(context->buffer);
    ffmpeg().avio_context_free(&context);
  }
};

template <typename Object>
using FfmpegPtr = std::unique_ptr<Object, FfmpegDeleter>;

/// Owns what one of FFmpeg's allocating functions returned.
template <typename Object>
FfmpegPtr<Object> ffmpeg_owned(Object* object) {
  if (object == nullptr) throw std::bad_alloc();
  return FfmpegPtr<Object>(object);
}

}  // namespace tokenmill
