#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "media/image/image.h"
#include "media/image/orientation.h"
#include "media/image/resize.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tokenmill;
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  read_orientation(file, file);
  // Anything but a UsageError is a finding.
  try {
    const ImageLimits limits = {.pixels = 1 << 16};
    const ImageHeader header = read_image_header(file, limits);
    const Image image = decode_image(file, limits);
    if (image.size != header.size || image.size.pixels() == 0) std::abort();
    if (image.rgb.size() > header.decoding_bytes) std::abort();
    resize(image, {1 + data[size - 1] % 32, 1 + data[size - 2] % 32}, Resampling::lanczos);
  } catch (const UsageError& error) {
    if (*error.what() == '\0') std::abort();
  }
  return 0;
}
