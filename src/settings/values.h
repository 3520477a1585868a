#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tokenmill {

// Each reads the whole text, or throws a UsageError that says what was expected.

/// true, yes, on or 1, and their opposites, in any case.
bool parse_switch(std::string_view text);
int64_t parse_integer(std::string_view text);
uint64_t parse_unsigned(std::string_view text);
/// Finite only.
double parse_number(std::string_view text);
/// As in vLLM, 4g and 4GB are 4 * 1000^3, while 4G and 4GiB are 4 * 1024^3.
size_t parse_byte_size(std::string_view text);
/// As in vLLM, 32k is 32,000 and 32K is 32,768.
int parse_token_count(std::string_view text);

}  // namespace tokenmill
