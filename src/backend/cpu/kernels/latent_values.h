#pragma once

#include "backend/cpu/kernels/vectors.h"

// A latent page holds its keys alone. The heads that share it pay once for turning them into the
// layout of values.

namespace tokenmill::cpu {
namespace {

using EightHalves [[gnu::vector_size(16)]] = uint16_t;

/// Both squares lie in lines of 16 halves.
TOKENMILL_INLINE void transpose_eight(const uint16_t* source, uint16_t* target) {
  EightHalves lines[8];
  TOKENMILL_UNROLL
  for (int i = 0; i < 8; ++i) lines[i] = load<EightHalves>(source + i * kPanelOutputs);
  // Each round turns the six bits of a value's place by one.
  TOKENMILL_UNROLL
  for (int round = 0; round < 3; ++round) {
    EightHalves mixed[8];
    TOKENMILL_UNROLL
    for (int i = 0; i < 4; ++i) {
      mixed[2 * i] = __builtin_shufflevector(lines[i], lines[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] =
          __builtin_shufflevector(lines[i], lines[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
    TOKENMILL_UNROLL
    for (int i = 0; i < 8; ++i) lines[i] = mixed[i];
  }
  TOKENMILL_UNROLL
  for (int i = 0; i < 8; ++i) store(target + i * kPanelOutputs, lines[i]);
}

inline void keys_to_values(const KvPage& page, const std::byte* keys, std::byte* values) {
  const auto* source = reinterpret_cast<const uint16_t*>(keys);
  auto* target = reinterpret_cast<uint16_t*>(values);
  for (int square = 0; square < page.padded_dim * kBlockTokens;
       square += kPanelOutputs * kBlockTokens) {
    for (int quarter = 0; quarter < 4; ++quarter) {
      const int dim = quarter / 2 * 8;
      const int token = quarter % 2 * 8;
      transpose_eight(source + square + dim * kBlockTokens + token,
                      target + square + token * kPanelOutputs + dim);
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu
