#include "media/image/orientation.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <utility>

namespace tokenmill {
namespace {

/// EXIF data is a TIFF file, whose first directory has the orientation.
std::optional<uint32_t> exif_orientation(std::string_view tiff) {
  constexpr std::string_view kPreamble("Exif\0\0", 6);
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr uint32_t kShort = 3;
  constexpr uint32_t kLong = 4;
  constexpr size_t kEntryBytes = 12;
  while (tiff.starts_with(kPreamble)) tiff.remove_prefix(kPreamble.size());
  const bool is_big_endian = tiff.starts_with("MM");
  if (!is_big_endian && !tiff.starts_with("II")) return std::nullopt;
  // 0 past the end.
  const auto number = [&](size_t at, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (is_big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  const size_t entries = number(directory, 2);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint32_t type = number(entry + 2, 2);
    if (type == kShort || type == kLong) return number(entry + 8, type == kShort ? 2 : 4);
  }
  return std::nullopt;
}

uint32_t xmp_orientation(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(start);
    if (at != std::string_view::npos && at + start.size() < xmp.size()) {
      return xmp[at + start.size()] - '0';
    }
  }
  return 1;
}

}  // namespace

Orientation read_orientation(std::string_view exif, std::string_view xmp) {
  const uint32_t code = exif_orientation(exif).value_or(xmp_orientation(xmp));
  return {.mirrors_x = code == 2 || code == 3 || code == 7 || code == 8,
          .mirrors_y = code == 3 || code == 4 || code == 6 || code == 7,
          .transposes = code >= 5 && code <= 8};
}

Image turn_upright(Image image, Orientation orientation) {
  if (orientation.is_upright()) return image;
  const auto [width, height] = image.size;
  const uint8_t* corner =
      image.at(orientation.mirrors_x ? width - 1 : 0, orientation.mirrors_y ? height - 1 : 0);
  // The steps through the stored bytes for one to the right, and for one down.
  ptrdiff_t right = orientation.mirrors_x ? -Image::kChannels : Image::kChannels;
  ptrdiff_t down = (orientation.mirrors_y ? -1 : 1) * static_cast<ptrdiff_t>(image.row_bytes());
  if (orientation.transposes) std::swap(right, down);
  Image upright(orientation.upright(image.size));
  // Strips keep the rows that a transposition reads in the cache.
  constexpr int kStripWidth = 256;
  for (int left = 0; left < upright.size.width; left += kStripWidth) {
    const int end = std::min(left + kStripWidth, upright.size.width);
    for (int y = 0; y < upright.size.height; ++y) {
      uint8_t* pixel = upright.at(left, y);
      for (int x = left; x < end; ++x, pixel += Image::kChannels) {
        std::memcpy(pixel, corner + (y * down + x * right), Image::kChannels);
      }
    }
  }
  return upright;
}

}  // namespace tokenmill
