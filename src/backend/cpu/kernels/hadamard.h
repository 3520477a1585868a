#pragma once

#include "backend/cpu/kernels/vector_math.h"

// Sums and differences go from the least distance up, so all vector widths give the same bits.

namespace tokenmill::cpu {
namespace {

template <int Distance = 1>
TOKENMILL_INLINE Floats hadamard_lanes(Floats value) {
  const Floats signs = (lane_numbers() & Distance) != 0 ? splat(-1.0F) : splat(1.0F);
  value = fma(value, signs, swapped<Distance>(value));
  if constexpr (2 * Distance < kLanes) return hadamard_lanes<2 * Distance>(value);
  return value;
}

/// Transforms Count vectors that lie `stride` floats apart, and which `read(offset)` gives.
template <int Count, typename Read>
TOKENMILL_INLINE void hadamard_vectors(float* first, ptrdiff_t stride, const Read& read) {
  Floats vectors[Count];
  TOKENMILL_UNROLL
  for (int i = 0; i < Count; ++i) vectors[i] = read(i * stride);
  TOKENMILL_UNROLL
  for (int distance = 1; distance < Count; distance *= 2) {
    TOKENMILL_UNROLL
    for (int i = 0; i < Count; ++i) {
      if ((i & distance) != 0) continue;
      const Floats difference = vectors[i] - vectors[i + distance];
      vectors[i] += vectors[i + distance];
      vectors[i + distance] = difference;
    }
  }
  TOKENMILL_UNROLL
  for (int i = 0; i < Count; ++i) store(first + i * stride, vectors[i]);
}

template <int Count>
TOKENMILL_INLINE void hadamard_stage(float* values, int count, int stride) {
  for (float* group = values; group < values + count; group += Count * stride) {
    for (float* first = group; first < group + stride; first += kLanes) {
      hadamard_vectors<Count>(
          first, stride, [&](ptrdiff_t at) TOKENMILL_INLINE_LAMBDA { return load(first + at); });
    }
  }
}

/// Finishes transforms of `size` values each, whose runs of `done` values are transformed already.
inline void finish_hadamard(float* values, int count, int done, int size) {
  for (; 8 * done <= size; done *= 8) hadamard_stage<8>(values, count, done);
  if (4 * done == size) hadamard_stage<4>(values, count, done);
  if (2 * done == size) hadamard_stage<2>(values, count, done);
}

inline void rotate_part(float* values, int size, int first_sign) {
  const float factor = 1 / __builtin_sqrtf(static_cast<float>(size));
  for (int first = 0; first < size; first += kRotatedInputs) {
    const auto* signs =
        reinterpret_cast<const int8_t*>(&kRotationSigns) + (first_sign + first) % kSignPeriod;
    const auto read = [&](ptrdiff_t at) TOKENMILL_INLINE_LAMBDA {
      return hadamard_lanes(load(values + first + at) *
                            (to_floats(load_int8(signs + at)) * factor));
    };
    hadamard_vectors<kRotatedInputs / kLanes>(values + first, kLanes, read);
  }
  finish_hadamard(values, size, kRotatedInputs, size);
}

inline void rotate_inputs(const float* values, const float* factors, int count, float* output) {
  for (int i = 0; i < count; i += kLanes) store(output + i, load(values + i) * load(factors + i));
  const int size = 1 << (31 - __builtin_clz(count));
  rotate_part(output, size, 0);
  if (size < count) rotate_part(output + count - size, size, kSecondSigns);
}

/// Keys and values have a few large dimensions that would use up an 8-bit range. This orthogonal
/// transform spreads them over the head. It is its own inverse.
inline void spread_outliers(float* head, int dim) {
  const int size = dim & -dim;
  if (size < kPanelOutputs) return;
  const float factor = 1 / __builtin_sqrtf(static_cast<float>(size));
  for (int i = 0; i < dim; i += kLanes) store(head + i, hadamard_lanes(load(head + i) * factor));
  finish_hadamard(head, dim, kLanes, size);
}

}  // namespace
}  // namespace tokenmill::cpu
