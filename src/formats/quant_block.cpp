#include "formats/quant_block.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/half.h"

namespace tokenmill {
namespace {

template <typename T>
T read_unaligned(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof(T));
  return value;
}

/// `Count` bytes whose low nibbles are the first `Count` codes, and whose high ones the next.
template <int Count>
void split_nibbles(const uint8_t* __restrict stored, uint8_t* __restrict codes) {
  for (int i = 0; i < Count; ++i) {
    codes[i] = stored[i] & 15;
    codes[Count + i] = stored[i] >> 4;
  }
}

/// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: scale, offset if any, fifth bits if any, nibbles.
void decode_small_block(QuantScheme scheme, const uint8_t* stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  if (scheme.has_offset) block.offset = read_unaligned<uint16_t>(stored + 2);
  stored += scheme.has_offset ? 4 : 2;
  split_nibbles<16>(stored + (scheme.bits == 5 ? 4 : 0), block.codes.data());
  if (scheme.bits == 5) {
    const auto fifth_bits = read_unaligned<uint32_t>(stored);
    for (int i = 0; i < 32; ++i) block.codes[i] |= (fifth_bits >> i & 1) << 4;
  }
}

void decode_q8_0(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 32; ++i) block.codes[i] = stored[2 + i] ^ 0x80;
}

/// Q4_K and Q5_K: scale, negated offset, sixteen 6-bit factors, fifth bits if any, nibbles.
void decode_offset_k_block(QuantScheme scheme, const uint8_t* __restrict stored,
                           QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  block.offset = read_unaligned<uint16_t>(stored + 2) ^ 0x8000;
  const uint8_t* factors = stored + 4;
  for (int i = 0; i < 4; ++i) {
    block.sub_scales[i] = static_cast<int8_t>(factors[i] & 63);
    block.sub_offsets[i] = static_cast<int8_t>(factors[4 + i] & 63);
    block.sub_scales[4 + i] = static_cast<int8_t>((factors[8 + i] & 15) | factors[i] >> 6 << 4);
    block.sub_offsets[4 + i] = static_cast<int8_t>(factors[8 + i] >> 4 | factors[4 + i] >> 6 << 4);
  }
  const uint8_t* fifth_bits = stored + 16;
  const uint8_t* nibbles = stored + (scheme.bits == 5 ? 48 : 16);
  for (int i = 0; i < 4; ++i) split_nibbles<32>(nibbles + 32 * i, &block.codes[64 * i]);
  if (scheme.bits != 5) return;
  for (int sub = 0; sub < 8; ++sub) {
    for (int i = 0; i < 32; ++i) block.codes[32 * sub + i] |= (fifth_bits[i] >> sub & 1) << 4;
  }
}

/// Nibbles, top bit pairs, sixteen signed sub-scales, scale.
void decode_q6_k(const uint8_t* __restrict stored, QuantBlock& block) {
  for (int half = 0; half < 2; ++half) {
    uint8_t* codes = &block.codes[128 * half];
    split_nibbles<64>(stored + 64 * half, codes);
    const uint8_t* top_bits = stored + 128 + 32 * half;
    for (int quarter = 0; quarter < 4; ++quarter) {
      for (int i = 0; i < 32; ++i) codes[32 * quarter + i] |= (top_bits[i] >> 2 * quarter & 3) << 4;
    }
  }
  std::memcpy(block.sub_scales.data(), stored + 192, 16);
  block.scale = read_unaligned<uint16_t>(stored + 208);
}

/// Twice 32 bytes, each of which holds two bits of four codes that lie 32 apart.
void split_bit_pairs(const uint8_t* __restrict stored, uint8_t* __restrict codes) {
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) codes[32 * run + i] = stored[run / 4 * 32 + i] >> run % 4 * 2 & 3;
  }
}

/// Sixteen bytes of a sub-scale and a sub-offset, bit pairs, scale, negated offset.
void decode_q2_k(const uint8_t* __restrict stored, QuantBlock& block) {
  for (int i = 0; i < 16; ++i) {
    block.sub_scales[i] = static_cast<int8_t>(stored[i] & 15);
    block.sub_offsets[i] = static_cast<int8_t>(stored[i] >> 4);
  }
  split_bit_pairs(stored + 16, block.codes.data());
  block.scale = read_unaligned<uint16_t>(stored + 80);
  block.offset = read_unaligned<uint16_t>(stored + 82) ^ 0x8000;
}

int8_t six_bit_sub_scale(int low_nibble, int top_bits) {
  return static_cast<int8_t>(((low_nibble & 15) | (top_bits & 3) << 4) - 32);
}

/// Third bits, bit pairs, the sub-scales' nibbles, their top bit pairs, scale.
void decode_q3_k(const uint8_t* __restrict stored, QuantBlock& block) {
  split_bit_pairs(stored + 32, block.codes.data());
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) block.codes[32 * run + i] |= (stored[i] >> run & 1) << 2;
  }
  for (int i = 0; i < 16; ++i) {
    block.sub_scales[i] =
        six_bit_sub_scale(stored[96 + i % 8] >> i / 8 * 4, stored[104 + i % 4] >> i / 4 * 2);
  }
  block.scale = read_unaligned<uint16_t>(stored + 108);
}

/// Scale, the sub-scales' top bit pairs, their nibbles, the codes' nibbles.
void decode_iq4_xs(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  const auto top_bits = read_unaligned<uint16_t>(stored + 2);
  for (int i = 0; i < 8; ++i) {
    block.sub_scales[i] = six_bit_sub_scale(stored[4 + i / 2] >> i % 2 * 4, top_bits >> 2 * i);
    split_nibbles<16>(stored + 8 + 16 * i, &block.codes[32 * i]);
  }
}

}  // namespace

void decode_block(DType type, const std::byte* stored, QuantBlock& block) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(stored);
  switch (type) {
    case DType::q4_0:
    case DType::q4_1:
    case DType::q5_0:
    case DType::q5_1:
    case DType::iq4_nl:
      return decode_small_block(quant_scheme(type), bytes, block);
    case DType::q8_0:
      return decode_q8_0(bytes, block);
    case DType::q2_k:
      return decode_q2_k(bytes, block);
    case DType::q3_k:
      return decode_q3_k(bytes, block);
    case DType::q4_k:
    case DType::q5_k:
      return decode_offset_k_block(quant_scheme(type), bytes, block);
    case DType::q6_k:
      return decode_q6_k(bytes, block);
    case DType::iq4_xs:
      return decode_iq4_xs(bytes, block);
    case DType::mxfp4:
      block.scale = bytes[0];
      return split_nibbles<16>(bytes + 1, block.codes.data());
    default:
      fail("{} weights are not stored in blocks", info(type).name);
  }
}

void dequantize_block(DType type, const QuantBlock& block, float* values) {
  const QuantScheme scheme = quant_scheme(type);
  const int count = info(type).block_values;
  const int run = scheme.sub_values != 0 ? scheme.sub_values : count;
  const std::array<int8_t, 16> table = level_table(scheme.levels);
  for (int sub = 0; sub < count / run; ++sub) {
    float scale =
        type == DType::mxfp4 ? std::ldexp(1.0F, block.scale - 128) : half_to_float(block.scale);
    float offset = scheme.has_offset ? half_to_float(block.offset) : 0;
    if (scheme.sub_values != 0) {
      scale *= static_cast<float>(block.sub_scales[sub]);
      if (scheme.has_offset) offset *= static_cast<float>(block.sub_offsets[sub]);
    }
    for (int i = sub * run; i < (sub + 1) * run; ++i) {
      const int code = block.codes[i];
      const int level = scheme.levels == Levels::even ? code - scheme.zero : table[code];
      values[i] = scale * static_cast<float>(level) + offset;
    }
  }
}

void dequantize(DType type, std::span<const std::byte> stored, float* values) {
  const DTypeInfo& format = info(type);
  const size_t blocks = stored.size() / format.block_bytes;
  const auto sixteen_bits = [bytes = stored.data()](size_t i) {
    return read_unaligned<uint16_t>(bytes + 2 * i);
  };
  if (type == DType::f32) {
    std::memcpy(values, stored.data(), stored.size());
  } else if (type == DType::f16) {
    for (size_t i = 0; i < blocks; ++i) values[i] = half_to_float(sixteen_bits(i));
  } else if (type == DType::bf16) {
    for (size_t i = 0; i < blocks; ++i) values[i] = bf16_to_float(sixteen_bits(i));
  } else {
    QuantBlock block;
    for (size_t i = 0; i < blocks; ++i) {
      decode_block(type, &stored[i * format.block_bytes], block);
      dequantize_block(type, block, values + i * format.block_values);
    }
  }
}

}  // namespace tokenmill
