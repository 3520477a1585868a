#include "quantize/rounding/encode.h"

#include <bit>
#include <cstring>

#include "formats/half.h"

namespace tokenmill::quantize {
namespace {

/// Fills a zeroed block from front to back.
class FieldWriter {
 public:
  explicit FieldWriter(std::byte* stored) : next_(reinterpret_cast<uint8_t*>(stored)) {}

  void half(uint16_t bits) {
    std::memcpy(next_, &bits, 2);
    next_ += 2;
  }

  void byte(int value) { *next_++ = static_cast<uint8_t>(value); }

  /// Takes `bits` bits of each of `count` codes, from bit `shift` up. Neighbouring codes go to
  /// neighbouring bytes, `width` of them, and then to the next higher bits of the same bytes.
  void planes(const uint8_t* codes, int count, int shift, int bits, int width) {
    const int mask = (1 << bits) - 1;
    for (int first = 0; first < count; next_ += width) {
      for (int at = 0; at < 8; at += bits, first += width) {
        for (int i = 0; i < width; ++i) next_[i] |= (codes[first + i] >> shift & mask) << at;
      }
    }
  }

 private:
  uint8_t* next_;
};

/// The first `count` sub-scales, without a sign.
std::array<uint8_t, 16> six_bit_codes(const QuantBlock& block, int count) {
  std::array<uint8_t, 16> codes{};
  for (int i = 0; i < count; ++i) codes[i] = static_cast<uint8_t>(block.sub_scales[i] + 32);
  return codes;
}

uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

}  // namespace

void encode_block(DType type, const QuantBlock& block, std::byte* stored) {
  std::memset(stored, 0, info(type).block_bytes);
  FieldWriter out(stored);
  const uint8_t* codes = block.codes.data();
  const QuantScheme scheme = quant_scheme(type);
  switch (type) {
    case DType::q8_0:
      out.half(block.scale);
      for (int i = 0; i < 32; ++i) out.byte(codes[i] ^ 0x80);
      break;
    case DType::q6_k:
      out.planes(codes, 256, 0, 4, 64);
      out.planes(codes, 256, 4, 2, 32);
      for (const int8_t factor : block.sub_scales) out.byte(factor);
      out.half(block.scale);
      break;
    case DType::q2_k:
      for (int i = 0; i < 16; ++i) out.byte(block.sub_scales[i] | block.sub_offsets[i] << 4);
      out.planes(codes, 256, 0, 2, 32);
      out.half(block.scale);
      out.half(block.offset ^ 0x8000);
      break;
    case DType::q3_k:
      out.planes(codes, 256, 2, 1, 32);
      out.planes(codes, 256, 0, 2, 32);
      out.planes(six_bit_codes(block, 16).data(), 16, 0, 4, 8);
      out.planes(six_bit_codes(block, 16).data(), 16, 4, 2, 4);
      out.half(block.scale);
      break;
    case DType::iq4_xs:
      out.half(block.scale);
      out.planes(six_bit_codes(block, 8).data(), 8, 4, 2, 1);
      out.planes(six_bit_codes(block, 8).data(), 8, 0, 4, 1);
      out.planes(codes, 256, 0, 4, 16);
      break;
    case DType::q4_k:
    case DType::q5_k:
      out.half(block.scale);
      out.half(block.offset ^ 0x8000);
      for (const auto& factors : {block.sub_scales, block.sub_offsets}) {
        for (int i = 0; i < 4; ++i) out.byte(factors[i] | factors[4 + i] >> 4 << 6);
      }
      for (int i = 4; i < 8; ++i) out.byte((block.sub_scales[i] & 15) | block.sub_offsets[i] << 4);
      if (scheme.bits == 5) out.planes(codes, 256, 4, 1, 32);
      out.planes(codes, 256, 0, 4, 32);
      break;
    default:  // The other blocks of 32.
      out.half(block.scale);
      if (scheme.has_offset) out.half(block.offset);
      if (scheme.bits == 5) out.planes(codes, 32, 4, 1, 1);
      out.planes(codes, 32, 0, 4, 16);
  }
}

void encode_floats(DType type, std::span<const float> values, std::byte* stored) {
  if (type == DType::f32) {
    std::memcpy(stored, values.data(), values.size_bytes());
    return;
  }
  FieldWriter out(stored);
  for (const float value : values) {
    out.half(type == DType::f16 ? float_to_half(value) : float_to_bf16(value));
  }
}

}  // namespace tokenmill::quantize
