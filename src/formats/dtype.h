#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tokenmill {

/// How a tensor's values are stored. The numbers below 128 are GGUF's.
enum class DType : uint8_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  iq2_xxs = 16,
  iq2_xs = 17,
  iq3_xxs = 18,
  iq1_s = 19,
  iq4_nl = 20,
  iq3_s = 21,
  iq2_s = 22,
  iq4_xs = 23,
  iq1_m = 29,
  bf16 = 30,
  tq1_0 = 34,
  tq2_0 = 35,
  mxfp4 = 39,
  nvfp4 = 40,
  q1_0 = 41,
  q2_0 = 42,
  // Codes whose scales and zero points are tensors of their own: see scaled_matrix.h.
  int4 = 128,
  int4_asymmetric,
  int8,
  int8_asymmetric,
  fp8,
  // Made while loading, and never stored in a model: see backend/rotated_rows.h.
  rotated_int8,
  rotated_int4,
};

/// What a file multiplies all the scales of a matrix by. Some store its inverse, and dividing by
/// that rounds as their own library does.
struct TensorScale {
  float factor = 1;
  float divisor = 1;

  float times(float scale) const { return scale * factor / divisor; }
};

struct DTypeInfo {
  DType type;
  std::string_view name;
  int block_values;  ///< Values stored together; a row holds whole blocks.
  int block_bytes;
};

const DTypeInfo& info(DType type);

/// Empty for a type that cannot be loaded.
std::optional<DType> dtype_from_gguf(uint32_t number);

inline bool is_quantized(DType type) {
  return info(type).block_values > 1;
}

constexpr bool has_separate_scales(DType type) {
  return type >= DType::int4 && type <= DType::fp8;
}

constexpr bool is_rotated(DType type) {
  return type >= DType::rotated_int8;
}

/// Bytes that `count` values take; `count` is a multiple of the block length.
inline size_t storage_bytes(DType type, int64_t count) {
  return static_cast<size_t>(count) / info(type).block_values * info(type).block_bytes;
}

}  // namespace tokenmill
