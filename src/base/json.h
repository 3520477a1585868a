#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

// Instantiated once, in json.cpp, which saves seconds in every file that uses it.
extern template class nlohmann::basic_json<nlohmann::ordered_map>;

namespace tokenmill {

inline constexpr int kMaxJsonDepth = 64;

/// Parses in time linear in the text, skipping a byte order mark. Of repeated keys the last value
/// counts. Throws UsageError, starting with `source`, on bad syntax or nesting over kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view source);

/// The same for a stranger's text, whose tree could otherwise take twenty times its bytes. It may
/// have `max_numbers` numbers, or an eighth as many strings, arrays and objects.
Json parse_json(std::string_view text, std::string_view source, size_t max_numbers);

/// Reads a file of at most 256 MiB as Python wrote it: bare NaN and Infinity become null.
Json read_json_file(const std::filesystem::path& path);

/// Compact JSON text. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value);

}  // namespace tokenmill
