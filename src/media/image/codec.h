#pragma once

#include <csetjmp>
#include <string_view>

#include "media/image/image.h"

namespace tokenmill {

/// What a file's headers say.
struct StoredImage {
  ImageSize size;         ///< Before it is turned.
  int working_bytes = 0;  ///< For each pixel: what decoding takes besides the RGB.
  std::string_view exif;  ///< Both are parts of the file, or empty.
  std::string_view xmp;
};

/// One file format. Its functions are null if the build lacks its library.
struct ImageCodec {
  std::string_view name;
  std::string_view library;
  StoredImage (*read_header)(std::string_view file) = nullptr;
  /// `image` has the size that the header gave.
  void (*decode)(std::string_view file, Image& image) = nullptr;
};

ImageCodec jpeg_codec();
ImageCodec png_codec();
ImageCodec webp_codec();

[[noreturn]] void fail_damaged_image(std::string_view format, std::string_view cause);

/// From RGBA to RGB, as the processors of transformers do it.
void lay_over_white(const uint8_t* rgba, int64_t pixels, uint8_t* rgb);

/// Whether `calls` ran to its end without a C library jumping to `escape`. A jump skips
/// destructors, so `calls` may create nothing that has one.
template <typename Calls>
bool runs_through(std::jmp_buf& escape, const Calls& calls) {
  if (setjmp(escape) != 0) return false;
  calls();
  return true;
}

}  // namespace tokenmill
