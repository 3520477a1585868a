#include "formats/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "formats/half.h"

namespace tokenmill {
namespace {

constexpr int kQuantizedValues = 32;
/// Adding this leaves the nearest integer in the low bits, and is defined for any input.
constexpr float kRounder = 0x1.8p23F;

/// Returns the value of greatest magnitude. Integer comparisons let the compiler vectorise this.
float extreme_value(const float* values) {
  uint32_t greatest = 0;
  for (int i = 0; i < kQuantizedValues; ++i) {
    greatest = std::max(greatest, std::rotl(std::bit_cast<uint32_t>(values[i]), 1));
  }
  return std::bit_cast<float>(std::rotr(greatest, 1));
}

void round_codes(const float* __restrict values, float scale, int zero, uint8_t* __restrict codes) {
  const float inverse = scale != 0 ? 1 / scale : 0;
  for (int i = 0; i < kQuantizedValues; ++i) {
    const auto nearest =
        static_cast<int16_t>(std::bit_cast<uint32_t>(values[i] * inverse + kRounder) + zero);
    codes[i] = std::clamp<int16_t>(nearest, 0, static_cast<int16_t>(2 * zero - 1));
  }
}

/// Tries the extreme value at three places near the end of the range, and fits a scale to the best
/// set of codes. Four bits reach from -8 to 7, so the scale's sign gives it the longer side.
float four_bit_scale(const float* values, float extreme) {
  using Quad = float __attribute__((vector_size(16)));
  const auto total = [](Quad quad) { return (quad[0] + quad[1]) + (quad[2] + quad[3]); };
  float best_scale = extreme / -8;
  float best_fit = 0;
  for (const float reach : {7.3F, 8.0F, 8.6F}) {
    const float inverse = -reach / extreme;
    Quad products{};
    Quad squares{};
    for (int i = 0; i < kQuantizedValues; i += 4) {
      const Quad part = {values[i], values[i + 1], values[i + 2], values[i + 3]};
      Quad levels = part * inverse;
      levels = levels > -8.0F ? levels : -8.0F;
      levels = (levels < 7.0F ? levels : 7.0F) + kRounder - kRounder;
      products += levels * part;
      squares += levels * levels;
    }
    const float scale = total(products) / total(squares);
    const float fit = scale * total(products);
    best_scale = fit > best_fit ? scale : best_scale;
    best_fit = std::max(best_fit, fit);
  }
  return best_scale;
}

}  // namespace

void quantize_block(DType type, const float* values, QuantBlock& block) {
  const float extreme = extreme_value(values);
  block.scale = float_to_half(type == DType::q8_0 ? std::abs(extreme) / 127
                                                  : four_bit_scale(values, extreme));
  round_codes(values, half_to_float(block.scale), quant_scheme(type).zero, block.codes.data());
}

void read_block_as(DType type, const Tensor& tensor, std::span<const std::byte> row, int64_t index,
                   QuantBlock& block) {
  if (type == tensor.type) {
    decode_block(type, &row[index * info(type).block_bytes], block);
    return;
  }
  const size_t size = storage_bytes(tensor.type, kQuantizedValues);
  std::array<float, kQuantizedValues> values;
  dequantize(tensor.type, row.subspan(index * size, size), values.data());
  quantize_block(type, values.data(), block);
}

}  // namespace tokenmill
