#pragma once

#include "backend/cpu/kernels/vectors.h"

// Activations for the instructions that multiply BF16 by BF16.

namespace tokenmill::cpu {
namespace {

/// 32 inputs, each as a sum of Terms BF16 values, the greatest first. Three hold any fp32 exactly.
template <int Terms>
struct BFloatInputs {
  uint16_t terms[Terms][kBlockInputs];
};

/// [input pair][output][2]
constexpr size_t kBFloatBlockBytes = sizeof(uint16_t) * kBlockInputs * kPanelOutputs;

template <int Terms>
void prepare_bfloats(const float* values, int count, std::byte* prepared, int rows) {
  using Halves [[gnu::vector_size(2 * kLanes)]] = uint16_t;
  auto* block = reinterpret_cast<BFloatInputs<Terms>*>(prepared);
  for (int first = 0; first < count; first += kBlockInputs, block += rows) {
    for (int i = 0; i < kBlockInputs; i += kLanes) {
      Floats rest = load_first(values + first + i, count - first - i);
      for (uint16_t* term : block->terms) {
        auto bits = as<Words>(rest);
        if constexpr (Terms == 1) bits += 0x7fffU + (bits >> 16 & 1);  // To the nearest even.
        store(term + i, __builtin_convertvector(bits >> 16, Halves));
        rest -= as<Floats>(bits & 0xffff0000U);
      }
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu
