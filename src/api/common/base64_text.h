#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace tokenmill {

/// With padding, and on one line.
std::string encode_base64(std::span<const std::byte> bytes);

}  // namespace tokenmill
