#include "formats/quant_block.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/code_books.h"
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

/// IQ1's entries, and then the same again for the blocks that move them down.
constexpr auto kMovedIq1Book = [] {
  std::array<uint32_t, 2 * kIq1Book.size()> book{};
  for (size_t i = 0; i < kIq1Book.size(); ++i) {
    book[i] = kIq1Book[i];
    book[kIq1Book.size() + i] = kIq1Book[i] | 0x88888888U;
  }
  return book;
}();

/// Gives each of eight bits, from the lowest up, a byte.
void split_bits(uint8_t bits, uint8_t* codes) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  const uint64_t bytes = ((bits * kOnes & 0x8040201008040201) + 0x7f * kOnes) >> 7 & kOnes;
  std::memcpy(codes, &bytes, 8);
}

/// Seven signs; the eighth makes the number of negative ones even.
void split_even_signs(uint32_t bits, uint8_t* codes) {
  bits &= 127;
  split_bits(bits | __builtin_parity(bits) << 7, codes);
}

int8_t odd_sub_scale(uint32_t stored) {
  return static_cast<int8_t>(2 * stored + 1);
}

void split_odd_sub_scales(const uint8_t* nibbles, int count, QuantBlock& block) {
  for (int i = 0; i < count; ++i) {
    block.sub_scales[i] = odd_sub_scale(nibbles[i / 2] >> i % 2 * 4 & 15);
  }
}

/// Scale, the entries' low bytes, and for every four entries their top bits, a sub-scale and
/// which way they move.
void decode_iq1_s(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int sub = 0; sub < 8; ++sub) {
    const auto fields = read_unaligned<uint16_t>(stored + 34 + 2 * sub);
    block.sub_scales[sub] = odd_sub_scale(fields >> 12 & 7);
    for (int i = 0; i < 4; ++i) {
      block.entries[4 * sub + i] =
          stored[2 + 4 * sub + i] | (fields >> 3 * i & 7) << 8 | fields >> 15 << 11;
    }
  }
}

/// The entries' low bytes, their top nibbles, and four times four sub-scales and a nibble of the
/// scale.
void decode_iq1_m(const uint8_t* __restrict stored, QuantBlock& block) {
  for (int i = 0; i < 32; ++i) {
    block.entries[i] = stored[i] | (stored[32 + i / 2] >> i % 2 * 4 & 15) << 8;
  }
  block.scale = 0;
  for (int word = 0; word < 4; ++word) {
    const auto fields = read_unaligned<uint16_t>(stored + 48 + 2 * word);
    block.scale |= fields >> 12 << 4 * word;
    for (int i = 0; i < 4; ++i) block.sub_scales[4 * word + i] = odd_sub_scale(fields >> 3 * i & 7);
  }
}

/// The word of IQ2_XXS and IQ3_XXS that has the signs of 32 values, and their sub-scale.
void decode_sign_word(const uint8_t* stored, int sub, QuantBlock& block) {
  const auto word = read_unaligned<uint32_t>(stored);
  for (int i = 0; i < 4; ++i) split_even_signs(word >> 7 * i, &block.codes[32 * sub + 8 * i]);
  block.sub_scales[sub] = odd_sub_scale(word >> 28);
}

/// Scale, and eight times four entries and a sign word.
void decode_iq2_xxs(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int sub = 0; sub < 8; ++sub) {
    for (int i = 0; i < 4; ++i) block.entries[4 * sub + i] = stored[2 + 8 * sub + i];
    decode_sign_word(stored + 6 + 8 * sub, sub, block);
  }
}

/// Scale, entries with seven signs above each, sub-scales.
void decode_iq2_xs(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 32; ++i) {
    const auto fields = read_unaligned<uint16_t>(stored + 2 + 2 * i);
    block.entries[i] = fields & 511;
    split_even_signs(fields >> 9, &block.codes[8 * i]);
  }
  split_odd_sub_scales(stored + 66, 16, block);
}

/// Scale, the entries' low bytes, signs, the entries' top bit pairs, sub-scales.
void decode_iq2_s(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 32; ++i) {
    block.entries[i] = stored[2 + i] | (stored[66 + i / 4] >> i % 4 * 2 & 3) << 8;
    split_bits(stored[34 + i], &block.codes[8 * i]);
  }
  split_odd_sub_scales(stored + 74, 16, block);
}

/// Scale, entries, sign words.
void decode_iq3_xxs(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 64; ++i) block.entries[i] = stored[2 + i];
  for (int sub = 0; sub < 8; ++sub) decode_sign_word(stored + 66 + 4 * sub, sub, block);
}

/// Scale, the entries' low bytes, their top bits, signs, sub-scales.
void decode_iq3_s(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 32; ++i) split_bits(stored[74 + i], &block.codes[8 * i]);
  for (int i = 0; i < 64; ++i) {
    const uint32_t codes = kIq3SBook[stored[2 + i] | (stored[66 + i / 8] >> i % 8 & 1) << 8] |
                           read_unaligned<uint32_t>(&block.codes[4 * i]) << 3;
    std::memcpy(&block.codes[4 * i], &codes, 4);
  }
  split_odd_sub_scales(stored + 106, 8, block);
}

/// `Count` bytes, each a fraction whose digits in base 3 are codes that lie `Count` apart.
template <int Count, int Digits>
void split_trits(const uint8_t* __restrict stored, uint8_t* __restrict codes) {
  for (int digit = 0, power = 1; digit < Digits; ++digit, power *= 3) {
    for (int i = 0; i < Count; ++i) codes[Count * digit + i] = (stored[i] * power & 255) * 3 >> 8;
  }
}

void decode_tq1_0(const uint8_t* __restrict stored, QuantBlock& block) {
  split_trits<32, 5>(stored, block.codes.data());
  split_trits<16, 5>(stored + 32, &block.codes[160]);
  split_trits<4, 4>(stored + 48, &block.codes[240]);
  block.scale = read_unaligned<uint16_t>(stored + 52);
}

void decode_q1_0(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 16; ++i) split_bits(stored[2 + i], &block.codes[8 * i]);
}

void decode_q2_0(const uint8_t* __restrict stored, QuantBlock& block) {
  block.scale = read_unaligned<uint16_t>(stored);
  for (int i = 0; i < 16; ++i) {
    for (int pair = 0; pair < 4; ++pair) block.codes[4 * i + pair] = stored[2 + i] >> 2 * pair & 3;
  }
}

/// Four sub-scales, and the nibbles of each.
void decode_nvfp4(const uint8_t* __restrict stored, QuantBlock& block) {
  for (int sub = 0; sub < 4; ++sub) {
    block.sub_scales[sub] = nvfp4_sub_scale(stored[sub]);
    split_nibbles<8>(stored + 4 + 8 * sub, &block.codes[16 * sub]);
  }
}

std::array<uint8_t, 256> codes_from_book(DType type, const QuantBlock& block) {
  const QuantScheme scheme = quant_scheme(type);
  const uint32_t* book = code_book(type);
  const int steps = scheme.entry_values / 4;
  std::array<uint32_t, 64> words;
  for (int i = 0; i < 64; ++i) {
    words[i] = book[block.entries[i / steps]] >> i % steps * 4 & 0x0f0f0f0fU;
    if (scheme.own_bits() != 0) words[i] |= read_unaligned<uint32_t>(&block.codes[4 * i]) << 3;
  }
  return std::bit_cast<std::array<uint8_t, 256>>(words);
}

float scale_of_run(DType type, const QuantScheme& scheme, const QuantBlock& block, int sub) {
  if (type == DType::mxfp4) return std::ldexp(1.0F, block.scale - 128);
  if (type == DType::nvfp4) return e4m3_magnitude(block.sub_scales[sub]) / 2;
  const float scale = scheme.unit * half_to_float(block.scale);
  return scheme.sub_values != 0 ? scale * static_cast<float>(block.sub_scales[sub]) : scale;
}

}  // namespace

const uint32_t* code_book(DType type) {
  switch (type) {
    case DType::iq1_s:
    case DType::iq1_m:
      return kMovedIq1Book.data();
    case DType::iq2_xxs:
      return kIq2XxsBook.data();
    case DType::iq2_xs:
      return kIq2XsBook.data();
    case DType::iq2_s:
      return kIq2SBook.data();
    case DType::iq3_xxs:
      return kIq3XxsBook.data();
    default:
      fail("{} weights need no code book", info(type).name);
  }
}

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
    case DType::nvfp4:
      return decode_nvfp4(bytes, block);
    case DType::iq1_s:
      return decode_iq1_s(bytes, block);
    case DType::iq1_m:
      return decode_iq1_m(bytes, block);
    case DType::iq2_xxs:
      return decode_iq2_xxs(bytes, block);
    case DType::iq2_xs:
      return decode_iq2_xs(bytes, block);
    case DType::iq2_s:
      return decode_iq2_s(bytes, block);
    case DType::iq3_xxs:
      return decode_iq3_xxs(bytes, block);
    case DType::iq3_s:
      return decode_iq3_s(bytes, block);
    case DType::tq1_0:
      return decode_tq1_0(bytes, block);
    case DType::q1_0:
      return decode_q1_0(bytes, block);
    case DType::q2_0:
      return decode_q2_0(bytes, block);
    case DType::tq2_0:
      block.scale = read_unaligned<uint16_t>(bytes + 64);
      return split_bit_pairs(bytes, block.codes.data());
    default:
      fail("{} weights are not stored in blocks", info(type).name);
  }
}

void dequantize_block(DType type, const QuantBlock& block, float* values, TensorScale whole) {
  const QuantScheme scheme = quant_scheme(type);
  const int count = info(type).block_values;
  const int run = scheme.sub_values != 0 ? scheme.sub_values : count;
  const std::array<int8_t, 16> table = level_table(scheme.levels);
  std::array<uint8_t, 256> spelt;
  if (scheme.entry_values != 0) spelt = codes_from_book(type, block);
  const uint8_t* codes = scheme.entry_values != 0 ? spelt.data() : block.codes.data();
  for (int sub = 0; sub < count / run; ++sub) {
    const float scale = whole.times(scale_of_run(type, scheme, block, sub));
    float offset = 0;
    if (scheme.has_offset) {
      const int factor = scheme.sub_values != 0 ? block.sub_offsets[sub] : 1;
      offset = whole.times(half_to_float(block.offset) * static_cast<float>(factor));
    }
    for (int i = sub * run; i < (sub + 1) * run; ++i) {
      const int code = codes[i];
      const int level = scheme.levels == Levels::even ? code - scheme.zero : table[code];
      values[i] = scale * static_cast<float>(level) + offset;
    }
  }
}

void dequantize(DType type, std::span<const std::byte> stored, float* values, TensorScale whole) {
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
      dequantize_block(type, block, values + i * format.block_values, whole);
    }
  }
}

}  // namespace tokenmill
