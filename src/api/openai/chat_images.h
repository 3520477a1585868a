#pragma once

#include <memory>

#include "service/request.h"

namespace tokenmill {

/// Moves the images of the chat's messages to `chat.images`, and leaves a bare part for each.
/// Throws a 400.
void extract_images(ChatInput& chat);

}  // namespace tokenmill
