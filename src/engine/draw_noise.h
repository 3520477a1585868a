#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/token.h"
#include "scheduler/hash.h"

namespace tokenmill {

/// The randomness of one draw. A draw is a race: each token has an exponentially distributed delay,
/// and the least delay divided by weight wins. A token's delay depends on no weight, so a drafter
/// that knows the weights only roughly still tends to name the winner.
class DrawNoise {
 public:
  /// The shortest delay among this many neighbours is drawn first, so that a race can pass over
  /// them together. The others exceed it by delays of their own, as exponentials do.
  static constexpr int kChunk = 64;

  DrawNoise(uint64_t seed, int choice, size_t position)
      : key_(hash_step(hash_step(hash_step(0, seed), choice), position)) {}

  /// All that the delays depend on.
  uint64_t key() const { return key_; }

  double delay(TokenId token) const {
    const uint64_t bits = hash_step(key_, token / kChunk);
    const double shortest = exponential(bits) / kChunk;
    const auto offset = static_cast<uint64_t>(token % kChunk);
    return offset == bits % kChunk ? shortest : shortest + exponential(hash_step(bits, offset));
  }

  /// No delay of the chunk is shorter.
  double delay_bound(int chunk) const { return uniform(hash_step(key_, chunk)) / kChunk; }

 private:
  /// In (0, 1), from the upper bits alone.
  static double uniform(uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }
  static double exponential(uint64_t bits) { return -std::log1p(-uniform(bits)); }

  uint64_t key_;
};

}  // namespace tokenmill
