#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tokenmill {

bool is_data_url(std::string_view url);

/// The bytes of a data URL (RFC 2397), whatever type it states. Empty if it is malformed.
std::optional<std::string> decode_data_url(std::string_view url);

/// For a log: `text` with each long file in base64 cut to its start and its length.
std::string abridge_base64(std::string_view text);

}  // namespace tokenmill
