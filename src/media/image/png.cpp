#include "media/image/codec.h"

#ifdef TOKENMILL_PNG

#include <png.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <new>
#include <vector>

namespace tokenmill {
namespace {

/// Metadata may follow the pixels, where libpng would reach it only by decoding them.
void find_png_metadata(std::string_view file, StoredImage& stored) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFrameBytes = 12;  // A chunk's length and type, and after its data a checksum.
  for (size_t at = kSignatureBytes; at + kFrameBytes <= file.size();) {
    const size_t length = png_get_uint_32(reinterpret_cast<png_const_bytep>(file.data() + at));
    const std::string_view type = file.substr(at + 4, 4);
    const std::string_view data = file.substr(at + 8, length);
    if (type == "IEND") return;
    if (type == "eXIf") stored.exif = data;
    if (type == "iTXt" && data.starts_with("XML:com.adobe.xmp")) stored.xmp = data;
    at += kFrameBytes + length;
  }
}

class PngReader {
 public:
  explicit PngReader(std::string_view file) : unread_(file) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage read_header() {
    guarded([this] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, ignore_warning);
      info_ = png_create_info_struct(png_);
      if (info_ == nullptr) throw std::bad_alloc();
      png_set_read_fn(png_, this, read_bytes);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // The caller has its own.
      // Only what makes pixels is read: compressed text and profiles can be of any size.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    });
    return {{static_cast<int>(png_get_image_width(png_, info_)),
             static_cast<int>(png_get_image_height(png_, info_))},
            has_alpha() ? 4 : 0};
  }

  /// Follows read_header().
  void decode(Image& image) {
    std::vector<uint8_t> rgba(has_alpha() ? 4 * image.size.pixels() : 0);
    std::vector<uint8_t>& pixels = rgba.empty() ? image.rgb : rgba;
    const size_t row_bytes = pixels.size() / image.size.height;
    guarded([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      if (png_get_rowbytes(png_, info_) != row_bytes) stop(png_, "unexpected channels");
      for (int pass = 0; pass < passes; ++pass) {
        for (size_t at = 0; at < pixels.size(); at += row_bytes) {
          png_read_row(png_, pixels.data() + at, nullptr);
        }
      }
    });
    if (!rgba.empty()) lay_over_white(rgba.data(), image.size.pixels(), image.rgb.data());
  }

 private:
  template <typename Calls>
  void guarded(const Calls& calls) {
    if (!runs_through(escape_, calls)) fail_damaged_image("PNG", message_.data());
  }

  bool has_alpha() const {
    return (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 ||
           png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
  }

  [[noreturn]] static void stop(png_structp png, png_const_charp message) {
    PngReader& reader = *static_cast<PngReader*>(png_get_error_ptr(png));
    std::snprintf(reader.message_.data(), reader.message_.size(), "%s", message);
    std::longjmp(reader.escape_, 1);
  }

  static void ignore_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  static void read_bytes(png_structp png, png_bytep target, size_t count) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) stop(png, "the file ends too early");
    std::memcpy(target, unread.data(), count);
    unread.remove_prefix(count);
  }

  std::string_view unread_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::jmp_buf escape_{};
  std::array<char, 200> message_{};
};

StoredImage read_png_header(std::string_view file) {
  StoredImage stored = PngReader(file).read_header();
  find_png_metadata(file, stored);
  return stored;
}

void decode_png(std::string_view file, Image& image) {
  PngReader reader(file);
  reader.read_header();
  reader.decode(image);
}

}  // namespace
}  // namespace tokenmill

#endif

tokenmill::ImageCodec tokenmill::png_codec() {
  ImageCodec codec{"PNG", "libpng"};
#ifdef TOKENMILL_PNG
  codec.read_header = read_png_header;
  codec.decode = decode_png;
#endif
  return codec;
}
