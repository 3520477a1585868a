#include "engine/images/shared_image.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "engine/digest.h"

namespace tokenmill {

SharedImage::SharedImage(const Digest& image_digest, ImageLayout image_layout,
                         std::vector<Image> tiles, std::shared_ptr<void> memory)
    : digest(image_digest),
      layout(std::move(image_layout)),
      memory_(std::move(memory)),
      tiles_(std::move(tiles)) {}

void SharedImage::advance(VisionEncoder& encoder) {
  if (has_failed_) fail("{}", error_);
  try {
    if (!encoding_) encoding_ = encoder.encode(std::exchange(tiles_, {}));
    if (!encoding_->advance()) return;
    rows_ = encoding_->take_rows();
  } catch (const std::exception& error) {
    drop_work();
    error_ = error.what();
    has_failed_ = true;
    throw;
  }
  drop_work();
}

void SharedImage::drop_work() {
  encoding_.reset();
  memory_.reset();
}

ImageRuns runs_of(std::span<const PromptImage> images, const ModelConfig& config) {
  ImageRuns runs;
  ImageRun last;
  for (const auto& [image, places] : images) {
    const ImageLayout& layout = image->layout;
    const ImageSize grid = config.rope_axes.empty() ? ImageSize{} : layout.grid;
    for (const PromptImage::Run& place : places) {
      const int rotary_first = last.rotary_end + place.first - last.end();
      const int rotary_length = grid.width > 0 ? std::max(grid.width, grid.height) : place.count;
      last = {.first = place.first,
              .count = place.count,
              .key = chained(chained(last.key, as_bytes(std::span(image->digest))),
                             as_bytes(std::span(&place, 1))),
              .token = config.pad_token,
              .is_bidirectional = layout.is_bidirectional,
              .columns = grid.width,
              .rotary_first = rotary_first,
              .rotary_end = rotary_first + rotary_length};
      runs.push_back(last);
    }
  }
  return runs;
}

}  // namespace tokenmill
