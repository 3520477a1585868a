#pragma once

#include "backend/cpu/kernels/float_product.h"
#include "backend/cpu/kernels/hadamard.h"
#include "backend/cpu/kernels/integer_tile.h"
#include "backend/cpu/kernels/row_ops.h"
#include "formats/half.h"

namespace tokenmill::cpu {
namespace {

/// An int8 page's keys, and its values, end in a scale for each token.
template <typename Byte>
TOKENMILL_INLINE Byte* token_scales(const KvPage& page, Byte* half) {
  return half + page.values_at - kBlockTokens * sizeof(float);
}

/// Added to int8 keys, so that dot() reads them as it does weights.
constexpr int kKeyCentre = kSignedCodes ? 0 : 128;

inline void rotate_adjacent_pairs(float* values, const float* rotations, int pairs) {
  for (int i = 0; i < pairs; ++i, values += 2) {
    const float x = values[0];
    values[0] = x * rotations[i] - values[1] * rotations[pairs + i];
    values[1] = values[1] * rotations[i] + x * rotations[pairs + i];
  }
}

inline void rotate_head(const RotationTask& task, float* head, NormWeights norm) {
  if (norm.weight != nullptr) normalise(head, task.page.head_dim, norm, head);
  const float* rotations = task.rotations;
  const int half = task.rotated_pairs;
  head += task.first_rotated;
  if (task.adjacent_pairs) return rotate_adjacent_pairs(head, rotations, half);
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

/// What is stored is always finite: a neighbouring row that does not see it multiplies it by zero.
TOKENMILL_INLINE Floats finite_part(const float* head, int first, int dim) {
  return clamp(load_first(head + first, dim - first), kMaxHalf);
}

template <typename Stored>
void store_floats_of(const RotationTask& task) {
  const auto put = [](Stored* target, Floats part) TOKENMILL_INLINE_LAMBDA {
    std::is_same_v<Stored, Half> ? store_halves(target, part) : store(target, part);
  };
  const int dim = task.page.head_dim;
  Stored* keys = reinterpret_cast<Stored*>(task.page_data) + task.slot;
  Stored* values =
      reinterpret_cast<Stored*>(task.page_data + task.page.values_at) + task.slot * kPanelOutputs;
  for (int first = 0; first < dim; first += kLanes) {
    Stored key[kLanes];
    put(key, finite_part(task.key, first, dim));
    TOKENMILL_UNROLL
    for (int i = 0; i < kLanes; ++i) keys[(first + i) * kBlockTokens] = key[i];
    if (task.page.values_at == 0) continue;
    const int within = first % kPanelOutputs;
    put(values + (first - within) * kBlockTokens + within, finite_part(task.value, first, dim));
  }
}

/// Stores the scale of a key or value in its half of the page, and returns its inverse. A key keeps
/// to kMaxLaneNorm where sums have 16 bits.
inline Floats store_token_scale(const RotationTask& task, const float* head, std::byte* half) {
  const int dim = task.page.head_dim;
  Floats greatest = splat(1e-9F);
  Floats greatest_square = {};
  for (int first = 0; first < dim; first += kPanelOutputs) {
    Floats squares = {};
    TOKENMILL_UNROLL
    for (int i = first; i < first + kPanelOutputs; i += kLanes) {
      const Floats part = finite_part(head, i, dim);
      greatest = max(magnitude(part), greatest);
      squares = fma(part, part, squares);
    }
    greatest_square = max(sum_per_narrow_lane(squares), greatest_square);
  }
  if (kNarrowSums && head == task.key) {
    greatest = max(square_root(greatest_square) * (127.0F / (kMaxLaneNorm - 2)), greatest);
  }
  greatest = lane_max(greatest);
  store(token_scales(task.page, half) + task.slot * sizeof(float), greatest[0] / 127);
  return 127.0F / greatest;
}

inline void store_bytes_of(const RotationTask& task) {
  const int dim = task.page.head_dim;
  std::byte* keys = task.page_data;
  std::byte* values = keys + task.page.values_at;
  const Floats key_inverse = store_token_scale(task, task.key, keys);
  const Floats value_inverse = store_token_scale(task, task.value, values);
  keys += task.slot * 4;
  values += task.slot / 4 * kPlaneBytes + task.slot % 4;
  for (int first = 0; first < dim; first += kLanes) {
    std::byte key[kLanes];
    store_bytes(key, nearest(finite_part(task.key, first, dim) * key_inverse) + kKeyCentre);
    TOKENMILL_UNROLL
    for (int i = 0; i < kLanes; i += 4) std::memcpy(keys + (first + i) * kBlockTokens, key + i, 4);
    const Ints value = nearest(finite_part(task.value, first, dim) * value_inverse);
    const int within = first % kPanelOutputs;
    std::byte* target = values + (first - within) * kBlockTokens + within * 4;
    TOKENMILL_UNROLL
    for (int i = 0; i < kLanes; ++i) target[4 * i] = static_cast<std::byte>(value[i]);
  }
}

template <typename Stored>
void rotate_and_store(const RotationTask& task) {
  constexpr bool kIsInt8 = std::is_same_v<Stored, int8_t>;
  const int dim = task.page.head_dim;
  for (int head = 0; head <= task.group; ++head) {
    const bool is_key = head == task.group;
    float* values = is_key ? task.key : task.queries + head * dim;
    if (values == nullptr) return;
    rotate_head(task, values, is_key ? task.key_norm : task.query_norm);
    if constexpr (kIsInt8) spread_outliers(values, dim);
  }
  if constexpr (kIsInt8) {
    spread_outliers(task.value, dim);
    store_bytes_of(task);
  } else {
    store_floats_of<Stored>(task);
  }
}

}  // namespace
}  // namespace tokenmill::cpu
