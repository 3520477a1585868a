#pragma once

#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/row_ops.h"
#include "formats/half.h"

namespace tokenmill::cpu {
namespace {

/// An int8 page's keys, and its values, end in a scale for each token.
constexpr int kTokenScaleBytes = kBlockTokens * sizeof(float);

inline void rotate_head(float* head, int dim, NormWeights norm, const float* rotations, int half) {
  if (norm.weight != nullptr) normalise(head, dim, norm, head);
  for (int i = 0; i < half; i += kLanes) {
    const int left = half - i;
    const Floats x = load_first(head + i, left);
    const Floats y = load_first(head + half + i, left);
    const Floats cosines = load_first(rotations + i, left);
    const Floats sines = load_first(rotations + half + i, left);
    store_first(head + i, fma(x, cosines, -y * sines), left);
    store_first(head + half + i, fma(y, cosines, x * sines), left);
  }
}

template <int Distance = kLanes / 2>
TOKENMILL_INLINE Floats hadamard_lanes(Floats value) {
  value = swapped<Distance>(value) + ((lane_numbers() & Distance) != 0 ? -value : value);
  if constexpr (Distance > 1) return hadamard_lanes<Distance / 2>(value);
  return value;
}

/// Keys have a few large dimensions that would use up an 8-bit range. This orthogonal transform,
/// applied to queries too, spreads them over the head and leaves every score as it was.
inline void spread_outliers(float* head, int dim) {
  const int size = dim & -dim;
  if (size < kPanelOutputs) return;
  const float factor = 1 / __builtin_sqrtf(static_cast<float>(size));
  for (int i = 0; i < dim; i += kLanes) store(head + i, hadamard_lanes(load(head + i) * factor));
  for (int distance = kLanes; distance < size; distance *= 2) {
    for (int i = 0; i < dim; i += kLanes) {
      if ((i & distance) != 0) continue;
      const Floats a = load(head + i);
      const Floats b = load(head + i + distance);
      store(head + i, a + b);
      store(head + i + distance, a - b);
    }
  }
}

/// Converts a key or value and hands it to `put(first dimension, kLanes stored values)`. What is
/// stored is always finite: a neighbouring row that does not see it multiplies it by zero.
template <typename Stored, typename Put>
TOKENMILL_INLINE void convert_head(const float* head, const RotationTask& task, std::byte* end,
                                   const Put& put) {
  const int dim = task.page.head_dim;
  const auto finite = [&](int i) { return clamp(load_first(head + i, dim - i), kMaxHalf); };
  Floats inverse = {};
  if constexpr (std::is_same_v<Stored, int8_t>) {
    Floats greatest = splat(1e-9F);
    for (int i = 0; i < dim; i += kLanes) greatest = max(magnitude(finite(i)), greatest);
    greatest = lane_max(greatest);
    inverse = 127.0F / greatest;
    store(end - kTokenScaleBytes + task.slot * sizeof(float), greatest[0] / 127);
  }
  for (int i = 0; i < dim; i += kLanes) {
    Stored stored[kLanes];
    if constexpr (std::is_same_v<Stored, int8_t>) {
      const Ints codes = nearest(finite(i) * inverse);
      for (int lane = 0; lane < kLanes; ++lane) stored[lane] = static_cast<int8_t>(codes[lane]);
    } else {
      store_halves(stored, finite(i));
    }
    put(i, stored);
  }
}

template <typename Stored>
void rotate_and_store(const RotationTask& task) {
  const int dim = task.page.head_dim;
  for (int head = 0; head <= task.group; ++head) {
    const bool is_key = head == task.group;
    float* values = is_key ? task.key : task.queries + head * dim;
    rotate_head(values, dim, is_key ? task.key_norm : task.query_norm, task.rotations,
                task.rotated_pairs);
    if constexpr (std::is_same_v<Stored, int8_t>) spread_outliers(values, dim);
  }
  std::byte* values_start = task.page_data + task.page.values_at;
  Stored* keys = reinterpret_cast<Stored*>(task.page_data) + task.slot;
  Stored* values = reinterpret_cast<Stored*>(values_start) + task.slot * kPanelOutputs;
  convert_head<Stored>(task.key, task, values_start, [&](int first, const Stored* stored) {
    TOKENMILL_UNROLL
    for (int i = 0; i < kLanes; ++i) keys[(first + i) * kBlockTokens] = stored[i];
  });
  convert_head<Stored>(task.value, task, task.page_data + task.page.bytes,
                       [&](int first, const Stored* stored) {
                         const int within = first % kPanelOutputs;
                         std::memcpy(values + (first - within) * kBlockTokens + within, stored,
                                     kLanes * sizeof(Stored));
                       });
}

}  // namespace
}  // namespace tokenmill::cpu
