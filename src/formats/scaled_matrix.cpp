#include "formats/scaled_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "formats/half.h"

namespace tokenmill {
namespace {

/// Codes that fill a whole number of words at any width.
constexpr int kCodeRun = 32;

int interleaved_shift(int64_t index) {
  return static_cast<int>(index % 2 * 16 + index % 8 / 2 * 4);
}

int middle_code(DType type) {
  return quant_scheme(type).bits == 4 ? 8 : 128;
}

int raise_to_middle(DType type, int bits) {
  return middle_code(type) - (1 << (bits - 1));
}

/// For lines that run across the inputs.
void read_code_line(const PackedCodes& codes, int64_t output, int64_t inputs,
                    uint8_t* __restrict target) {
  const int bits = codes.bits;
  const size_t word_step = codes.word_step;
  const std::byte* source = &codes.bytes[output * codes.line_step];
  for (int64_t first = 0; first < inputs; first += kCodeRun, target += kCodeRun) {
    std::array<uint8_t, kCodeRun + 1> run{};
    for (int word = 0; word < bits; ++word) {
      std::memcpy(&run[4 * word], source + (first / kCodeRun * bits + word) * word_step, 4);
    }
    if (bits == 8) {
      const uint8_t flip = codes.is_signed ? 0x80 : 0;
      for (int i = 0; i < kCodeRun; ++i) target[i] = run[i] ^ flip;
    } else if (bits == 4) {
      for (int i = 0; i < kCodeRun / 2; ++i) {
        target[2 * i] = run[i] & 15;
        target[2 * i + 1] = run[i] >> 4;
      }
    } else {
      for (int i = 0, bit = 0; i < kCodeRun; ++i, bit += bits) {
        target[i] = (run[bit / 8] | run[bit / 8 + 1] << 8) >> bit % 8 & ((1 << bits) - 1);
      }
    }
  }
}

/// For AWQ, where each word holds one input of eight outputs.
void read_interleaved_codes(const ScaledMatrix& matrix, int64_t first_output, int count,
                            uint8_t* __restrict target) {
  const PackedCodes& codes = matrix.codes;
  const int64_t inputs = matrix.inputs;
  for (int64_t first = 0; first < inputs; first += kCodeRun) {
    std::array<uint32_t, kCodeRun> words;
    int64_t held = -1;
    for (int row = 0; row < count; ++row) {
      const int64_t output = matrix.stored_output(first_output + row);
      if (output / 8 != held) {
        held = output / 8;
        const std::byte* source = &codes.bytes[first * codes.line_step + held * 4];
        for (int i = 0; i < kCodeRun; ++i) std::memcpy(&words[i], source + i * codes.line_step, 4);
      }
      const int shift = interleaved_shift(output);
      for (int i = 0; i < kCodeRun; ++i) target[row * inputs + first + i] = words[i] >> shift & 15;
    }
  }
}

/// E4M3 has no infinities, and one NaN of each sign.
std::array<float, 256> fp8_values() {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    values[code] = code == 127 ? NAN : e4m3_magnitude(code);
    values[128 + code] = -values[code];
  }
  return values;
}

void dequantize_scaled_row(const ScaledMatrix& matrix, int64_t output,
                           const uint8_t* __restrict codes, float* __restrict values) {
  static const std::array<float, 256> kFp8Values = fp8_values();
  for (int64_t group = 0; group < matrix.groups(); ++group) {
    const float scale = matrix.scale(output, group);
    const int zero = matrix.zero(output, group);
    const int64_t first = group * matrix.group_inputs;
    const int64_t end = std::min(first + matrix.group_inputs, matrix.inputs);
    if (matrix.type == DType::fp8) {
      for (int64_t i = first; i < end; ++i) values[i] = scale * kFp8Values[codes[i]];
    } else {
      for (int64_t i = first; i < end; ++i) values[i] = scale * static_cast<float>(codes[i] - zero);
    }
  }
}

}  // namespace

uint32_t PackedCodes::word(int64_t line, int64_t index) const {
  const size_t at = line * line_step + index * word_step;
  uint32_t value = 0;
  // Plain bytes need not end on a whole word.
  std::memcpy(&value, &bytes[at], std::min<size_t>(4, bytes.size() - at));
  // Writers take the ones off a whole word, so a zero borrows from its neighbour.
  if (less_one && 32 % bits == 0) value += UINT32_MAX / ((1U << bits) - 1);
  return value;
}

int PackedCodes::at(int64_t output, int64_t input) const {
  const int64_t line = across_outputs ? input : output;
  const int64_t index = across_outputs ? output : input;
  const int64_t first_word = index * bits / 32;
  const int shift = interleaved ? interleaved_shift(index) : static_cast<int>(index * bits % 32);
  uint32_t code = word(line, first_word) >> shift;
  if (shift + bits > 32) code |= word(line, first_word + 1) << (32 - shift);
  if (less_one && 32 % bits != 0) ++code;
  if (is_signed) code ^= 0x80;
  return static_cast<int>(code & ((1U << bits) - 1));
}

float ScaledMatrix::scale(int64_t output, int64_t group) const {
  const int64_t band = stored_output(output) / group_outputs;
  group += first_group;
  const int64_t index =
      scales_transposed ? group * scales.columns + band : band * scales.columns + group;
  uint32_t bits = 0;
  if (scales.type == DType::f32) {
    std::memcpy(&bits, &scales.bytes[4 * index], 4);
    return std::bit_cast<float>(bits);
  }
  std::memcpy(&bits, &scales.bytes[2 * index], 2);
  return scales.type == DType::f16 ? half_to_float(bits) : bf16_to_float(bits);
}

int ScaledMatrix::zero(int64_t output, int64_t group) const {
  if (!zeros) return middle_code(type);
  return zeros->at(stored_output(output) / group_outputs, first_group + group) +
         raise_to_middle(type, zeros->bits);
}

void ScaledMatrix::read_codes(int64_t first_output, int count, uint8_t* target) const {
  if (codes.interleaved) read_interleaved_codes(*this, first_output, count, target);
  const auto raise = static_cast<uint8_t>(raise_to_middle(type, codes.bits));
  std::vector<uint8_t> unordered;
  for (int row = 0; row < count; ++row) {
    const std::span<uint8_t> line(target + row * inputs, inputs);
    if (!codes.interleaved) {
      read_code_line(codes, stored_output(first_output + row), inputs, line.data());
    }
    if (raise != 0) {
      for (uint8_t& code : line) code += raise;
    }
    if (input_order.empty()) continue;
    unordered.assign(line.begin(), line.end());
    std::ranges::transform(input_order, line.begin(),
                           [from = unordered.data()](int32_t input) { return from[input]; });
  }
}

void ScaledMatrix::read_block(int64_t output, int64_t index, QuantBlock& block) const {
  const int count = type == DType::nvfp4 ? 64 : 32;
  output = stored_output(output);
  const auto* __restrict pairs =
      reinterpret_cast<const uint8_t*>(&codes.bytes[output * codes.line_step + index * count / 2]);
  for (int first = 0; first < count / 2; first += 16) {
    for (int i = first; i < first + 16; ++i) {
      block.codes[2 * i] = pairs[i] & 15;
      block.codes[2 * i + 1] = pairs[i] >> 4;
    }
  }
  const auto* row = reinterpret_cast<const uint8_t*>(
      &scales.bytes[output / group_outputs * scales.columns + first_group]);
  if (type == DType::mxfp4) {
    block.scale = row[index];
  } else {
    for (int i = 0; i < 4; ++i) block.sub_scales[i] = nvfp4_sub_scale(row[4 * index + i]);
  }
}

Tensor scaled_tensor(std::string name, ScaledMatrix matrix, const MappedFile* file) {
  return {.name = std::move(name),
          .type = matrix.type,
          .rows = matrix.outputs,
          .columns = matrix.inputs,
          .bytes = matrix.codes.bytes,
          .file = file,
          .scaled = std::make_shared<const ScaledMatrix>(std::move(matrix))};
}

void dequantize_rows(const Tensor& tensor, int64_t first_row, int count, float* values) {
  const int64_t width = tensor.columns;
  if (!tensor.scaled) {
    std::vector<std::byte> room;
    for (int64_t row = first_row; row < first_row + count; ++row, values += width)
      dequantize(tensor.type, tensor.row(row, room), values, tensor.tensor_scale(row));
    return;
  }
  const ScaledMatrix& matrix = *tensor.scaled;
  if (!has_separate_scales(matrix.type)) {
    const int size = info(matrix.type).block_values;
    QuantBlock block;
    for (int64_t row = first_row; row < first_row + count; ++row) {
      for (int64_t index = 0; index < width / size; ++index, values += size) {
        matrix.read_block(row, index, block);
        dequantize_block(matrix.type, block, values, tensor.tensor_scale(row));
      }
    }
    return;
  }
  std::vector<uint8_t> codes(count * width);
  matrix.read_codes(first_row, count, codes.data());
  std::vector<float> grouped(matrix.input_order.size());
  for (int i = 0; i < count; ++i, values += width) {
    dequantize_scaled_row(matrix, first_row + i, &codes[i * width],
                          grouped.empty() ? values : grouped.data());
    for (size_t place = 0; place < grouped.size(); ++place) {
      values[matrix.input_order[place]] = grouped[place];
    }
  }
}

}  // namespace tokenmill
