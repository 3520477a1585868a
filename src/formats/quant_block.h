#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "formats/dtype.h"

namespace tokenmill {

/// The multiples of the scale that codes stand for: code - zero, or an entry of a table.
enum class Levels : uint8_t { even, iq4, fp4, sign, iq1, iq2, iq3_xxs, iq3_s };

constexpr std::array<int8_t, 16> level_table(Levels levels) {
  switch (levels) {
    case Levels::iq4:
      return {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    case Levels::sign:
      return {-1, 1};
    case Levels::iq1:  // -1, 0 and 1 in eighths, moved up by one, or down.
      return {-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};
    case Levels::iq2:
      return {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
    case Levels::iq3_xxs:
      return {2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31};
    case Levels::iq3_s:
      return {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
    default:
      return {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};  // E2M1, doubled.
  }
}

/// What a quantized type stores per block besides one scale.
struct QuantScheme {
  int bits;         ///< Per code.
  int zero;         ///< The code that stands for no multiple of the scale.
  bool has_offset;  ///< Whether a second factor is added to every value.
  int sub_values;   ///< Values per integer sub-scale, or 0 if the type has none.
  Levels levels = Levels::even;
  float unit = 1;        ///< The share of the scale that a level of 1 stands for.
  int entry_values = 0;  ///< Codes in an entry of the type's code book, or 0 if it needs none.
  int entry_bits = 0;    ///< In the number of an entry.

  /// What a block holds of each code. A code book leaves it the sign, or nothing.
  constexpr int own_bits() const {
    if (entry_values == 0) return bits;
    return levels == Levels::iq1 ? 0 : 1;
  }
  constexpr bool has_odd_sub_scales() const { return levels >= Levels::iq1; }
};

constexpr QuantScheme quant_scheme(DType type) {
  switch (type) {
    case DType::q4_0:
    case DType::int4:
      return {4, 8, false, 0};
    case DType::q4_1:
    case DType::int4_asymmetric:
      return {4, 0, true, 0};
    case DType::q5_0:
      return {5, 16, false, 0};
    case DType::q5_1:
      return {5, 0, true, 0};
    case DType::q8_0:
    case DType::int8:
      return {8, 128, false, 0};
    case DType::int8_asymmetric:
      return {8, 128, true, 0};
    case DType::q2_k:
      return {2, 0, true, 16};
    case DType::q3_k:
      return {3, 4, false, 16};
    case DType::q4_k:
      return {4, 0, true, 32};
    case DType::q5_k:
      return {5, 0, true, 32};
    case DType::q6_k:
      return {6, 32, false, 16};
    case DType::iq4_nl:
      return {4, 0, false, 0, Levels::iq4};
    case DType::iq4_xs:
      return {4, 0, false, 32, Levels::iq4};
    case DType::mxfp4:
      return {4, 0, false, 0, Levels::fp4};
    case DType::nvfp4:
      return {4, 0, false, 16, Levels::fp4};
    case DType::iq1_s:
      return {4, 0, false, 32, Levels::iq1, 0.125F, 8, 12};
    case DType::iq1_m:
      return {4, 0, false, 16, Levels::iq1, 0.125F, 8, 12};
    case DType::iq2_xxs:
      return {4, 0, false, 32, Levels::iq2, 0.125F, 8, 8};
    case DType::iq2_xs:
      return {4, 0, false, 16, Levels::iq2, 0.125F, 8, 9};
    case DType::iq2_s:
      return {4, 0, false, 16, Levels::iq2, 0.125F, 8, 10};
    case DType::iq3_xxs:
      return {4, 0, false, 32, Levels::iq3_xxs, 0.5F, 4, 8};
    case DType::iq3_s:  // Its codes take little more room than its entries, so they are spelt out.
      return {4, 0, false, 32, Levels::iq3_s};
    case DType::tq1_0:
    case DType::tq2_0:
    case DType::q2_0:
      return {2, 1, false, 0};
    case DType::q1_0:
      return {1, 0, false, 0, Levels::sign};
    default:
      return {};
  }
}

/// The entries of a type's code book. Byte i of one has code i in its low nibble, and code 4 + i,
/// if there is one, in its high nibble.
const uint32_t* code_book(DType type);

/// A block of any quantized GGUF type with its bit fields undone. With s = i / sub_values,
///   value[i] = unit * scale * sub_scales[s] * level(codes[i]) + offset * sub_offsets[s],
/// leaving out the factors that the scheme lacks. NVFP4 has no scale, and its sub-scales are twice
/// too large and in E4M3. With a code book, a code is its entry's plus eight times codes[i].
struct QuantBlock {
  uint16_t scale;  ///< fp16, as is the offset. MXFP4 has a byte: 2^(scale - 128).
  uint16_t offset;
  std::array<int8_t, 16> sub_scales;
  std::array<int8_t, 16> sub_offsets;
  std::array<uint8_t, 256> codes;
  std::array<uint16_t, 64> entries;
};

/// An E4M3 scale as a sub-scale of NVFP4, which has no sign and takes NaN for zero.
constexpr int8_t nvfp4_sub_scale(uint8_t stored) {
  return static_cast<int8_t>(stored == 0x7f ? 0 : stored & 0x7f);
}

/// Reads one block as GGUF stores it.
void decode_block(DType type, const std::byte* stored, QuantBlock& block);

/// Writes the block's info(type).block_values values.
void dequantize_block(DType type, const QuantBlock& block, float* values, TensorScale whole = {});

/// Converts whole blocks of any GGUF type, floating-point ones too.
void dequantize(DType type, std::span<const std::byte> stored, float* values,
                TensorScale whole = {});

}  // namespace tokenmill
