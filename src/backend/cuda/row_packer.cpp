#include "backend/cuda/row_packer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backend/cuda/kernels/fp8.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/half.h"
#include "formats/quantize.h"
#include "formats/scaled_matrix.h"

namespace tokenmill::cuda {
namespace {

constexpr float kFp8LevelUnit = 256;
constexpr float kFp4LevelUnit = 0x1p14F;

WeightFormat format_of(DType type) {
  if (!is_quantized(type)) return WeightFormat::halves;
  if (type == DType::fp8) return WeightFormat::fp8;
  const QuantScheme scheme = quant_scheme(type);
  if (scheme.levels == Levels::fp4) return WeightFormat::fp4;
  const bool fits = scheme.bits <= 4 && scheme.levels == Levels::even;
  return fits ? WeightFormat::nibbles : WeightFormat::bytes;
}

/// Null unless the matrix is read by group; the FP4 types are read as blocks.
const ScaledMatrix* grouped(const MatrixSource& source) {
  return format_of(source.type) == WeightFormat::fp4 ? nullptr : source.tensor.scaled.get();
}

int group_shift_of(const MatrixSource& source) {
  if (const ScaledMatrix* scaled = grouped(source)) {
    if (scaled->groups() == 1) return kWholeRowShift;
    return std::countr_zero(static_cast<uint64_t>(scaled->group_inputs));
  }
  if (!is_quantized(source.type) || source.type == DType::fp8) return kWholeRowShift;
  return quant_scheme(source.type).sub_values == 16 ? 4 : 5;
}

/// The power of two that brings `largest` just under 2^15. fp16 then holds a BF16 weight exactly,
/// unless it is under 2^-31 of the largest.
float unit_for(float largest) {
  return std::isfinite(largest) && largest > 0x1p-100F ? std::ldexp(1.0F, std::ilogb(largest) - 14)
                                                       : 1;
}

float largest_magnitude(std::span<const float> values) {
  // As integers, so that the loop is vectorised.
  uint32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7fffffffU);
  }
  return std::bit_cast<float>(largest);
}

/// Levels are centred, so that an offset rounded to fp16 has little to cancel. Where the file's
/// own scale and offset are fp16, they are kept as they are.
int centre_of(DType type) {
  const QuantScheme scheme = quant_scheme(type);
  const bool is_kept = type == DType::q4_1 || type == DType::q5_1;
  return scheme.levels == Levels::even && !is_kept ? 1 << (scheme.bits - 1) : 0;
}

int zero_code(DType type) {
  const WeightFormat format = format_of(type);
  if (format == WeightFormat::nibbles) return type == DType::q4_1 ? 0 : 8;
  return format == WeightFormat::bytes ? 128 : 0;
}

}  // namespace

MatrixView layout_of(const MatrixSource& source) {
  const QuantScheme scheme = quant_scheme(source.type);
  const bool is_low_bit = scheme.levels >= Levels::sign || scheme.zero == 1;
  if (is_low_bit) {
    fail("--device cuda has no {} weights, as in tensor {}; use --device cpu",
         info(source.type).name, source.tensor.name);
  }
  return {.outputs = static_cast<int32_t>(round_up(source.tensor.rows, kOutputStep)),
          .inputs = static_cast<int32_t>(round_up(source.tensor.columns, kInputStep)),
          .group_shift = static_cast<int16_t>(group_shift_of(source)),
          .zero = static_cast<int16_t>(zero_code(source.type)),
          .format = format_of(source.type)};
}

RowPacker::RowPacker(const MatrixSource& source, const MatrixView& layout)
    : source_(source),
      layout_(layout),
      values_(source.tensor.columns),
      codes_(layout.inputs, layout.zero),
      groups_(layout.row_groups()) {}

void RowPacker::pack(int64_t output, const PackedRow& target) {
  if (grouped(source_) != nullptr) {
    read_scaled(output);
  } else if (layout_.format == WeightFormat::halves) {
    dequantize_rows(source_.tensor, output, 1, values_.data());
    pack_halves(target);
    return;
  } else if (layout_.format == WeightFormat::fp8) {
    dequantize_rows(source_.tensor, output, 1, values_.data());
    round_to_fp8();
  } else if (layout_.format == WeightFormat::fp4) {
    read_fp4(output);
  } else {
    read_blocks(output);
  }
  pack_codes(target);
  *target.scale = source_.tensor.tensor_scale(output).times(*target.scale);
}

void RowPacker::pack_halves(const PackedRow& target) const {
  *target.scale = unit_for(largest_magnitude(values_));
  const float inverse = 1 / *target.scale;
  for (size_t i = 0; i < values_.size(); ++i) {
    const uint16_t half = float_to_half(values_[i] * inverse);
    std::memcpy(target.codes + 2 * i, &half, 2);
  }
}

void RowPacker::round_to_fp8() {
  const float scale = std::max(largest_magnitude(values_), 1e-20F) / kMaxFp8;
  const float inverse = 1 / scale;
  std::ranges::transform(values_, codes_.begin(),
                         [inverse](float value) { return to_fp8(value * inverse); });
  groups_[0] = {scale * kFp8LevelUnit, 0};
}

void RowPacker::read_blocks(int64_t output) {
  const DType type = source_.type;
  const QuantScheme scheme = quant_scheme(type);
  const int block_values = info(type).block_values;
  const int run = 1 << layout_.group_shift;
  const int centre = centre_of(type);
  const std::array<int8_t, 16> table = level_table(scheme.levels);
  const int raise = layout_.zero - centre;
  std::vector<std::byte> room;
  const std::span<const std::byte> row = source_.tensor.row(output, room);
  QuantBlock block;
  for (int64_t first = 0; first < source_.tensor.columns; first += block_values) {
    read_block_as(type, source_.tensor, row, first / block_values, block);
    for (int i = 0; i < block_values; ++i) {
      const int code = block.codes[i];
      codes_[first + i] = (scheme.levels == Levels::even ? code : table[code]) + raise;
    }
    for (int sub = 0; sub < block_values / run; ++sub) {
      float scale = half_to_float(block.scale);
      float offset = scheme.has_offset ? half_to_float(block.offset) : 0;
      if (scheme.sub_values != 0) {
        scale *= block.sub_scales[sub];
        if (scheme.has_offset) offset *= block.sub_offsets[sub];
      }
      groups_[first / run + sub] = {scale, offset + scale * (centre - scheme.zero)};
    }
  }
}

void RowPacker::read_fp4(int64_t output) {
  const Tensor& tensor = source_.tensor;
  const int size = info(tensor.type).block_values;
  const int runs = size >> layout_.group_shift;
  std::vector<std::byte> room;
  const auto row = tensor.scaled ? std::span<const std::byte>() : tensor.row(output, room);
  QuantBlock block;
  for (int64_t index = 0; index < tensor.columns / size; ++index) {
    if (tensor.scaled) {
      tensor.scaled->read_block(output, index, block);
    } else {
      read_block_as(tensor.type, tensor, row, index, block);
    }
    std::copy_n(block.codes.begin(), size, &codes_[index * size]);
    for (int run = 0; run < runs; ++run) {
      const float scale = tensor.type == DType::mxfp4 ? std::ldexp(1.0F, block.scale - 127)
                                                      : e4m3_magnitude(block.sub_scales[run]);
      groups_[index * runs + run] = {scale * kFp4LevelUnit, 0};
    }
  }
}

void RowPacker::read_scaled(int64_t output) {
  const ScaledMatrix& matrix = *source_.tensor.scaled;
  matrix.read_codes(output, 1, codes_.data());
  for (int64_t index = 0; index << layout_.group_shift < matrix.inputs; ++index) {
    const int64_t group = (index << layout_.group_shift) / matrix.group_inputs;
    const float scale = matrix.scale(output, group);
    groups_[index] = layout_.format == WeightFormat::fp8
                         ? Group{scale * kFp8LevelUnit, 0}
                         : Group{scale, scale * (layout_.zero - matrix.zero(output, group))};
  }
}

// No level is larger. Nor is it under 1, since a scale must itself fit fp16.
float RowPacker::top_level() const {
  if (layout_.format == WeightFormat::fp4) return 1;
  return layout_.format == WeightFormat::fp8 ? 2 : std::max<int>(16, layout_.zero);
}

void RowPacker::pack_codes(const PackedRow& target) const {
  const bool is_fp8 = layout_.format == WeightFormat::fp8;
  float largest = 0;
  for (const Group& group : groups_) {
    largest = std::max(largest, std::abs(group.scale) * top_level() + std::abs(group.offset));
  }
  // CUTLASS's plain FP8 product knows no groups, so the output's scale must be all there is.
  const bool is_plain_fp8 = is_fp8 && layout_.group_shift == kWholeRowShift;
  const float unit = is_plain_fp8 ? groups_[0].scale / kFp8LevelUnit : unit_for(largest);
  *target.scale = unit;
  std::ranges::transform(groups_, target.groups, [&](const Group& group) -> uint32_t {
    if (is_plain_fp8) return float_to_half(kFp8LevelUnit);
    return float_to_half(group.scale / unit) | uint32_t{float_to_half(group.offset / unit)} << 16;
  });

  if (bits_of(layout_.format) != 4) {
    std::ranges::copy(codes_, target.codes);
    return;
  }
  for (size_t first = 0; first < codes_.size(); first += 8) {
    uint32_t word = 0;
    for (int i = 0; i < 8; ++i) word |= uint32_t{codes_[first + i]} << nibble_shift(i);
    std::memcpy(target.codes + first / 2, &word, 4);
  }
}

}  // namespace tokenmill::cuda
