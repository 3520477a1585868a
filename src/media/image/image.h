#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tokenmill {

struct ImageSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

/// Rows from the top, of a red, a green and a blue byte for each pixel.
struct Image {
  static constexpr int kChannels = 3;

  ImageSize size;
  std::vector<uint8_t> rgb;

  Image() = default;
  explicit Image(ImageSize wanted) : size(wanted), rgb(wanted.pixels() * kChannels) {}

  size_t row_bytes() const { return static_cast<size_t>(size.width) * kChannels; }
  uint8_t* at(int x, int y) { return rgb.data() + y * row_bytes() + x * kChannels; }
  const uint8_t* at(int x, int y) const { return rgb.data() + y * row_bytes() + x * kChannels; }
};

struct ImageLimits {
  size_t bytes = size_t{64} << 20;
  int64_t pixels = int64_t{1} << 26;  ///< A 64-megapixel camera's photo fits.
};

struct ImageHeader {
  ImageSize size;         ///< Once it is turned upright.
  size_t decoding_bytes;  ///< The most memory that decode_image() takes, its result included.
};

/// Reads the headers of a JPEG, PNG or WebP file and no pixels. A UsageError names what is wrong:
/// another format, damage, a limit, or a build without that format's library.
ImageHeader read_image_header(std::string_view file, const ImageLimits& limits = {});

/// The picture, turned as its EXIF data says, with anything transparent laid over white. Of an
/// animation it gives the first frame. Fails as read_image_header() does.
Image decode_image(std::string_view file, const ImageLimits& limits = {});

}  // namespace tokenmill
