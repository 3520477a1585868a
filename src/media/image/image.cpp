#include "media/image/image.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "media/image/codec.h"
#include "media/image/orientation.h"

namespace tokenmill {
namespace {

using namespace std::string_view_literals;

/// JPEG's own limit. Resizing a longer sliver would take far more memory than its pixels do.
constexpr int kMaxImageSide = 65535;

struct ImageSignature {
  std::string_view format;
  size_t offset;
  std::string_view bytes;

  bool matches(std::string_view file) const {
    return file.size() >= offset && file.substr(offset).starts_with(bytes);
  }
};

constexpr std::array<ImageSignature, 15> kOtherImageFormats = {{
    {"GIF", 0, "GIF8"},
    {"BMP", 0, "BM"},
    {"TIFF", 0, "II*\0"sv},
    {"TIFF", 0, "MM\0*"sv},
    {"AVIF", 4, "ftypavi"},
    {"HEIC", 4, "ftyphe"},
    {"HEIC", 4, "ftypmif1"},
    {"HEIC", 4, "ftypmsf1"},
    {"MP4", 4, "ftyp"},
    {"JPEG XL", 0, "\xff\x0a"},
    {"JPEG XL", 4, "JXL "},
    {"JPEG 2000", 4, "jP  "},
    {"PDF", 0, "%PDF"},
    {"SVG", 0, "<svg"},
    {"SVG, XML or HTML", 0, "<"},
}};

ImageCodec codec_of(std::string_view file) {
  if (file.starts_with("\xff\xd8\xff")) return jpeg_codec();
  if (file.starts_with("\x89PNG")) return png_codec();
  if (file.starts_with("RIFF") && ImageSignature{"", 8, "WEBP"}.matches(file)) return webp_codec();
  if (file.empty()) fail<UsageError>("the image is empty");
  for (const ImageSignature& other : kOtherImageFormats) {
    if (!other.matches(file)) continue;
    fail<UsageError>("the image is in the format {}, which is not supported; use JPEG, PNG or WebP",
                     other.format);
  }
  fail<UsageError>("the image is not a JPEG, PNG or WebP file");
}

StoredImage checked_header(std::string_view file, const ImageLimits& limits) {
  if (file.size() > limits.bytes) {
    fail<UsageError>("the image has {} bytes, and the limit is {}", file.size(), limits.bytes);
  }
  const ImageCodec codec = codec_of(file);
  if (codec.decode == nullptr) {
    fail<UsageError>("this build cannot read {} images: it was made without {}", codec.name,
                     codec.library);
  }
  const StoredImage stored = codec.read_header(file);
  const auto [width, height] = stored.size;
  if (stored.size.pixels() > limits.pixels || std::max(width, height) > kMaxImageSide) {
    fail<UsageError>("the image has {} x {} pixels, and the limits are {} in all and {} on a side",
                     width, height, limits.pixels, kMaxImageSide);
  }
  return stored;
}

}  // namespace

void fail_damaged_image(std::string_view format, std::string_view cause) {
  fail<UsageError>("the {} image cannot be decoded: {}", format, cause);
}

void lay_over_white(const uint8_t* rgba, int64_t pixels, uint8_t* rgb) {
  for (int64_t i = 0; i < pixels; ++i, rgba += 4) {
    for (int channel = 0; channel < Image::kChannels; ++channel) {
      *rgb++ = (rgba[channel] * rgba[3] + 255 * (255 - rgba[3]) + 127) / 255;
    }
  }
}

ImageHeader read_image_header(std::string_view file, const ImageLimits& limits) {
  const StoredImage stored = checked_header(file, limits);
  const Orientation orientation = read_orientation(stored.exif, stored.xmp);
  const int extra = std::max(stored.working_bytes, orientation.is_upright() ? 0 : Image::kChannels);
  return {orientation.upright(stored.size),
          static_cast<size_t>(stored.size.pixels() * (Image::kChannels + extra))};
}

Image decode_image(std::string_view file, const ImageLimits& limits) {
  const StoredImage stored = checked_header(file, limits);
  Image image(stored.size);
  codec_of(file).decode(file, image);
  return turn_upright(std::move(image), read_orientation(stored.exif, stored.xmp));
}

}  // namespace tokenmill
