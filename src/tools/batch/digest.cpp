#include "tools/batch/digest.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <charconv>

namespace tokenmill::batch {

Digest Digest::of(std::string_view bytes, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {hash.high64, hash.low64};
}

std::optional<Digest> Digest::from_hex(std::string_view text) {
  if (text.size() != kHexDigits) return std::nullopt;
  const auto read = [](std::string_view digits, uint64_t& half) {
    const char* begin = digits.data();
    const char* end = begin + digits.size();
    return std::from_chars(begin, end, half, 16).ptr == end;
  };
  Digest digest;
  if (!read(text.substr(0, kHexDigits / 2), digest.high)) return std::nullopt;
  if (!read(text.substr(kHexDigits / 2), digest.low)) return std::nullopt;
  return digest;
}

std::string Digest::hex() const {
  return fmt::format("{:016x}{:016x}", high, low);
}

}  // namespace tokenmill::batch
