#pragma once

#include "media/image/image.h"

namespace tokenmill {

enum class Resampling : uint8_t { bilinear, bicubic, lanczos };

/// Resizes with antialiasing, to the same bytes as torchvision, which the processors of
/// transformers use: first across and then down, with 16-bit weights and bytes in between.
Image resize(const Image& image, ImageSize size, Resampling resampling);

/// The memory that this takes, its result included.
size_t resize_bytes(ImageSize from, ImageSize to);

Image crop(const Image& image, int left, int top, ImageSize size);

}  // namespace tokenmill
