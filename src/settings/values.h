#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace tokenmill {

/// Runs `read`, and starts the message of an Error from it with `origin`.
template <typename Read>
auto read_from(std::string_view origin, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail<UsageError>("{}: {}", origin, error.what());
  }
}

// Each reads the whole text, or throws a UsageError that says what was expected.

/// true, yes, on or 1, and their opposites, in any case.
bool parse_switch(std::string_view text);
/// An int, int64_t or uint64_t, or a finite float or double.
template <typename Number>
Number parse_number(std::string_view text);
/// As in vLLM, 4g and 4GB are 4 * 1000^3, while 4G and 4GiB are 4 * 1024^3.
size_t parse_byte_size(std::string_view text);
/// As in vLLM, 32k is 32,000 and 32K is 32,768.
int parse_token_count(std::string_view text);

}  // namespace tokenmill
