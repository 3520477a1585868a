#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "formats/quant_block.h"
#include "formats/tensor.h"

namespace tokenmill {

/// Small integers in little-endian 32-bit words. A line's words form one stream of bits, which runs
/// across either the outputs or the inputs, and there is a line for each of the other kind.
struct PackedCodes {
  std::span<const std::byte> bytes;
  int bits;
  size_t line_step;  ///< In bytes, as is the next.
  size_t word_step = 4;
  bool across_outputs = false;
  bool interleaved = false;  ///< A word holds codes 0, 2, 4, 6, 1, 3, 5, 7.
  bool is_signed = false;    ///< Two's complement bytes, which are read as 128 more.
  bool less_one = false;     ///< Each was stored one too small.

  uint32_t word(int64_t line, int64_t index) const;
  int at(int64_t output, int64_t input) const;
};

/// A matrix of AWQ, GPTQ, compressed-tensors or FP8, read in place:
///   value = scale(output, group) * (code - zero(output, group)),
/// or the scale times an E4M3 code. Inputs count in group order, which keeps each group together.
///
/// MXFP4 and NVFP4 have a byte of scale for each group, and are read as the blocks of their type.
struct ScaledMatrix {
  DType type;
  int64_t outputs;
  int64_t inputs;        ///< A multiple of 32.
  int64_t group_inputs;  ///< The same, or 16 for NVFP4. The last group may be short.
  int64_t group_outputs = 1;
  PackedCodes codes;
  std::optional<PackedCodes> zeros = std::nullopt;  ///< By output and group; else the middle code.
  Tensor scales = {};  ///< A row for each group of outputs, and a column for each of inputs.
  bool scales_transposed = false;
  /// The model's input at each place in group order. Empty if that is the model's own order.
  std::vector<int32_t> input_order = {};
  /// For a view of a stored matrix: the stored output of each of these, and the first one's group.
  std::vector<int64_t> output_order = {};
  int64_t first_group = 0;

  int64_t stored_output(int64_t output) const {
    return output_order.empty() ? output : output_order[output];
  }
  int64_t groups() const { return (inputs + group_inputs - 1) / group_inputs; }
  float scale(int64_t output, int64_t group) const;
  int zero(int64_t output, int64_t group) const;

  /// Writes target[count][inputs]. Codes narrower than the type's are raised to its middle, as
  /// zero() is. Neighbouring outputs share words, so asking for eight or more is much faster.
  void read_codes(int64_t first_output, int count, uint8_t* target) const;

  /// For MXFP4 and NVFP4.
  void read_block(int64_t output, int64_t index, QuantBlock& block) const;
};

/// The tensor that stands for `matrix`.
Tensor scaled_tensor(std::string name, ScaledMatrix matrix, const MappedFile* file);

/// Writes values[count][tensor.columns] for a tensor of any type.
void dequantize_rows(const Tensor& tensor, int64_t first_row, int count, float* values);

}  // namespace tokenmill
