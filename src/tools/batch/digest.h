#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tokenmill::batch {

/// A 128-bit XXH3 hash, which is the same on every machine and in every release.
struct Digest {
  static constexpr size_t kHexDigits = 32;

  static Digest of(std::string_view bytes, uint64_t seed = 0);
  static std::optional<Digest> from_hex(std::string_view text);
  std::string hex() const;

  auto operator<=>(const Digest&) const = default;

  uint64_t high = 0;
  uint64_t low = 0;
};

}  // namespace tokenmill::batch
