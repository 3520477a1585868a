#include "media/image/codec.h"

#ifdef TOKENMILL_JPEG

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

// These need FILE, and each other in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace tokenmill {
namespace {

/// Encoders write about ten. Each costs a pass over the image, however few bytes it has.
constexpr int kMaxJpegScans = 64;

class JpegReader {
 public:
  explicit JpegReader(std::string_view file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = judge_warning;
    progress_.progress_monitor = limit_scans;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  StoredImage read_header() {
    guarded([this] {
      jpeg_create_decompress(&jpeg_);
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file_.data()), file_.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, note_metadata);
      jpeg_read_header(&jpeg_, TRUE);
      has_several_scans_ = jpeg_has_multiple_scans(&jpeg_) != FALSE;
    });
    stored_.size = {static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)};
    // Several scans add to coefficients that are all kept.
    stored_.working_bytes = has_several_scans_ ? jpeg_.num_components * sizeof(JCOEF) : 0;
    return stored_;
  }

  /// Follows read_header().
  void decode(Image& image) {
    const bool is_cmyk = jpeg_.num_components == 4;
    std::vector<uint8_t> inks(is_cmyk ? size_t{4} * image.size.width : 0);
    jpeg_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_.progress = &progress_;
    guarded([&] {
      jpeg_start_decompress(&jpeg_);
      for (int y = 0; y < image.size.height; ++y) {
        JSAMPROW row = is_cmyk ? inks.data() : image.at(0, y);
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (is_cmyk) mix_inks(inks, image.at(0, y));
      }
    });
  }

 private:
  template <typename Calls>
  void guarded(const Calls& calls) {
    if (!runs_through(escape_, calls)) fail_damaged_image("JPEG", message_.data());
  }

  /// As Adobe's programs write them, 255 means no ink.
  static void mix_inks(const std::vector<uint8_t>& cmyk, uint8_t* rgb) {
    for (size_t at = 0; at < cmyk.size(); at += 4) {
      for (int ink = 0; ink < 3; ++ink) *rgb++ = (cmyk[at + ink] * cmyk[at + 3] + 127) / 255;
    }
  }

  static JpegReader& of(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void stop(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, of(jpeg).message_.data());
    std::longjmp(of(jpeg).escape_, 1);
  }

  /// libjpeg goes on with made-up pixels after these. Its other warnings, such as of stray bytes
  /// between segments or of a missing last marker, are common in good photos.
  static void judge_warning(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
        (code == JWRN_JPEG_EOF && of(jpeg).has_several_scans_)) {
      stop(jpeg);
    }
  }

  static void limit_scans(j_common_ptr jpeg) {
    JpegReader& reader = of(jpeg);
    if (reader.jpeg_.input_scan_number <= kMaxJpegScans) return;
    std::snprintf(reader.message_.data(), reader.message_.size(), "it has more than %d scans",
                  kMaxJpegScans);
    std::longjmp(reader.escape_, 1);
  }

  /// Takes an APP1 segment where it lies. The library's own list of them has a quadratic cost.
  static boolean note_metadata(j_decompress_ptr jpeg) {
    jpeg_source_mgr& source = *jpeg->src;
    if (source.bytes_in_buffer < 2) return TRUE;
    const size_t length = std::clamp<size_t>(
        source.next_input_byte[0] << 8 | source.next_input_byte[1], 2, source.bytes_in_buffer);
    const std::string_view data(reinterpret_cast<const char*>(source.next_input_byte) + 2,
                                length - 2);
    StoredImage& stored = static_cast<JpegReader*>(jpeg->client_data)->stored_;
    if (stored.exif.empty() && data.starts_with("Exif")) stored.exif = data;
    if (data.starts_with("http://ns.adobe.com/xap/1.0/")) stored.xmp = data;
    source.next_input_byte += length;
    source.bytes_in_buffer -= length;
    return TRUE;
  }

  std::string_view file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  StoredImage stored_;
  bool has_several_scans_ = false;
};

StoredImage read_jpeg_header(std::string_view file) {
  return JpegReader(file).read_header();
}

void decode_jpeg(std::string_view file, Image& image) {
  JpegReader reader(file);
  reader.read_header();
  reader.decode(image);
}

}  // namespace
}  // namespace tokenmill

#endif

tokenmill::ImageCodec tokenmill::jpeg_codec() {
  ImageCodec codec{"JPEG", "libjpeg-turbo"};
#ifdef TOKENMILL_JPEG
  codec.read_header = read_jpeg_header;
  codec.decode = decode_jpeg;
#endif
  return codec;
}
