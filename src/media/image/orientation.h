#pragma once

#include <string_view>

#include "media/image/image.h"

namespace tokenmill {

/// How stored pixels become upright: they are mirrored, and then rows may become columns.
struct Orientation {
  bool mirrors_x = false;
  bool mirrors_y = false;
  bool transposes = false;

  bool is_upright() const { return !mirrors_x && !mirrors_y && !transposes; }
  ImageSize upright(ImageSize stored) const {
    return transposes ? ImageSize{stored.height, stored.width} : stored;
  }
};

/// From EXIF data or, if that does not say, from XMP. What cannot be read means upright.
Orientation read_orientation(std::string_view exif, std::string_view xmp);

Image turn_upright(Image image, Orientation orientation);

}  // namespace tokenmill
