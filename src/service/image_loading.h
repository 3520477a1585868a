#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "service/call.h"
#include "service/prompt_images.h"

namespace tokenmill {

/// What a request holds for these images until it ends: their files and their rows.
size_t held_image_bytes(const Runtime& runtime, std::span<const PlacedImage> images);

/// Decodes and resizes the images that the engine does not have already under this salt. Until
/// they are encoded, their pixels are charged to `memory`. Throws a 400 or
/// a 429, and stops when the call is cancelled.
std::vector<PromptImage> load_images(Runtime& runtime, std::span<const PlacedImage> images,
                                     std::string_view cache_salt, const MediaOptions& media,
                                     FairBudget& memory, const Call& call);

}  // namespace tokenmill
