#ifdef TOKENMILL_FFMPEG

#include "media/audio/ffmpeg.h"

#include <array>

namespace tokenmill {

const Ffmpeg& ffmpeg() {
  /// Room for the index of ten hours of video. A header that asks for more is lying.
  constexpr size_t kLargestAllocation = size_t{64} << 20;
  static const Ffmpeg functions = [] {
    Ffmpeg loaded;
    loaded.av_log_set_level(AV_LOG_QUIET);
    loaded.av_max_alloc(kLargestAllocation);
    return loaded;
  }();
  return functions;
}

std::string ffmpeg_error_text(int status) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  ffmpeg().av_strerror(status, text.data(), text.size());
  return text.data();
}

}  // namespace tokenmill

#endif
