#pragma once

#include <span>
#include <vector>

#include "engine/runtime.h"
#include "media/image/image.h"
#include "model/vision/vision_encoder.h"
#include "service/api_error.h"
#include "service/options.h"
#include "service/request.h"

namespace tokenmill {

/// An image of a chat and its tokens, both known from its header alone.
struct PlacedImage {
  ImageInput input;
  ImageHeader header;
  ImageLayout layout;
  int first = 0;  ///< Its tokens, with the markers between its rows, are [first, first + length).
  int length = 0;
  std::vector<PromptImage::Run> runs;  ///< Counted from `first`.
};

/// Throws a 400 that says why, if the chat has images and the model takes none.
void require_vision(const Runtime& runtime, const ChatInput& chat);

/// Replaces the placeholders in the tokens of a rendered chat by what the model's processor makes
/// of them. `order` is Prompt::images. Decodes nothing. Throws a 400, or TooManyTokens.
std::vector<PlacedImage> place_images(const Runtime& runtime, const ChatInput& chat,
                                      std::span<const int> order, const MediaOptions& media,
                                      const EncodeLimits& limits, std::vector<TokenId>& tokens);

/// Erases the tokens [first, end), and the whole of any image that they are part of.
void erase_tokens(int first, int end, std::vector<TokenId>& tokens,
                  std::vector<PlacedImage>& images);

/// What `work` gives for an image. A UsageError from it becomes a 400 that names the image's field.
template <typename Work>
auto naming_field(const ImageInput& image, const Work& work) {
  try {
    return work();
  } catch (const UsageError& error) {
    refuse_field(image.field.empty() ? "messages" : image.field,
                 fmt::format("has an image that cannot be used: {}", error.what()));
  }
}

inline ImageLimits image_limits(const MediaOptions& media) {
  return {media.max_image_bytes, media.max_image_pixels};
}

}  // namespace tokenmill
