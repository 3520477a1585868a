#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "service/options.h"

namespace tokenmill {

/// Throws a UsageError that names the file unless it is a picture within the limits.
ImageInput read_image_file(const std::filesystem::path& path, const MediaOptions& limits);

/// The file that is meant by a path as it is typed, or as a terminal pastes a dropped file: perhaps
/// in quotes, with backslashes or with ~/.
std::filesystem::path typed_path(std::string_view text);

}  // namespace tokenmill
