#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/rotated_rows.h"
#include "base/arithmetic.h"
#include "formats/quant_block.h"

// How the CPU kernels want a matrix laid out. It is the same for every instruction set.
//
// A panel holds 16 outputs over all inputs, so SIMD lanes run across outputs: nothing is summed
// across lanes, and a row is summed in the same order however many rows go with it.
//
// A floating-point panel is [input][output]. A quantized panel is a run of groups, one for each
// block of a GGUF type, or for each run of inputs that share a separate scale:
//
//   scales     16 x fp16; 16 x fp32 if they were separate; 16 exponent bytes for MXFP4;
//              none for NVFP4
//   offsets    16 x fp16, if the type has them; 16 zero points, a byte each, if they were separate
//   factors    sub-scales and then sub-offsets, as [row][output] bytes, if the type has them;
//              four rows make a step, and the steps are held like codes of `factor_bits`
//   entries    with a code book: what their numbers have above eight bits, as codes with a step for
//              every 32 inputs, and then their low bytes, both in planes of [4 entries][output]
//   codes      `bits` planes for every 32 inputs; with a code book, one of signs or none
//
// A plane is 64 bytes: [output][4 inputs]. Thirty-two inputs are eight such steps, held as
//
//   1 bit      bit i of the plane has step 2i, and bit 4 + i step 2i + 1
//   2 bits     plane i has steps 4i to 4i + 3, from its lowest bits up
//   4 bits     plane i has step 2i in its low nibbles and step 2i + 1 in its high ones
//   3, 5 bits  the same as with one bit less, and bit s of one more plane is the top bit of step s
//   6 bits     three planes have three steps in their low bits, and a fourth in their top two
//   8 bits     a plane a step
//
// A group of a rotated panel is 16 fp32 scales and then the codes of four blocks of 64 inputs. With
// 4 bits, every two blocks start with a plane of their sub-scales, as [output][lane][block].
//
// BF16 alone is [input pair][output][2], as the instructions that multiply it want.

namespace tokenmill::cpu {

inline constexpr int kPanelOutputs = 16;
inline constexpr int kBlockInputs = 32;
inline constexpr int kBlockSteps = 8;
inline constexpr int kPlaneBytes = 64;

struct PanelLayout {
  int group_blocks;
  int offsets_at;
  int factors_at;
  int entry_tops_at;
  int entries_at;
  int codes_at;
  int block_bytes;
  int group_bytes;
  int factor_rows;
  int factor_bits;
  int factor_zero;   ///< Added to signed factors of fewer than eight bits.
  int entry_planes;  ///< For every 32 inputs.
};

/// The runs of 32 inputs in a block of a GGUF type.
constexpr int blocks_in_group(DType type) {
  if (type == DType::nvfp4 || type == DType::q2_0) return 2;
  if (type == DType::q1_0) return 4;
  return type == DType::tq1_0 || type == DType::tq2_0 || quant_scheme(type).sub_values != 0 ? 8 : 1;
}

/// `scaled_blocks` is the length of a group where the type does not fix it.
constexpr PanelLayout panel_layout(DType type, int scaled_blocks = 1) {
  const QuantScheme scheme = quant_scheme(type);
  if (scheme.bits == 0) {
    const int bytes = kBlockInputs * kPanelOutputs * (type == DType::f32 ? 4 : 2);
    return {.group_blocks = 1, .block_bytes = bytes, .group_bytes = bytes};
  }
  const bool separate = has_separate_scales(type);
  PanelLayout layout{.group_blocks = separate ? scaled_blocks : blocks_in_group(type)};
  if (scheme.sub_values != 0) {
    layout.factor_rows =
        layout.group_blocks * kBlockInputs / scheme.sub_values * (scheme.has_offset ? 2 : 1);
    layout.factor_bits = scheme.has_offset || type == DType::q3_k ? 6 : 8;
    // An odd factor is held without its lowest bit.
    if (type == DType::q2_k || scheme.has_odd_sub_scales()) layout.factor_bits = 4;
    if (type == DType::q3_k) layout.factor_zero = 32;
  }
  int scale_bytes = separate ? 4 : 2;
  if (scheme.levels == Levels::fp4) scale_bytes = type == DType::mxfp4 ? 1 : 0;
  const int offset_bytes = separate ? 1 : 2;
  layout.offsets_at = scale_bytes * kPanelOutputs;
  layout.factors_at = layout.offsets_at + (scheme.has_offset ? offset_bytes * kPanelOutputs : 0);
  layout.entry_tops_at =
      layout.factors_at + layout.factor_rows * kPanelOutputs * layout.factor_bits / 8;
  layout.entries_at = layout.entry_tops_at;
  if (scheme.entry_values != 0) {
    layout.entries_at += (scheme.entry_bits - 8) * kPlaneBytes;
    layout.entry_planes = kBlockSteps / scheme.entry_values;
  }
  layout.codes_at = layout.entries_at + layout.group_blocks * layout.entry_planes * kPlaneBytes;
  layout.block_bytes = scheme.own_bits() * kPlaneBytes;
  layout.group_bytes = layout.codes_at + layout.group_blocks * layout.block_bytes;
  return layout;
}

inline constexpr int kGroupBlocks = kRotatedGroup / kRotatedInputs;

constexpr size_t rotated_block_bytes(DType type) {
  return kPlaneBytes * (type == DType::rotated_int8 ? 16 : 8);
}

/// Where a rotated panel has the codes of a block, its group's scales, and its sub-scales.
constexpr size_t rotated_codes_at(DType type, size_t block) {
  const size_t sub_scales = type == DType::rotated_int4 ? block / 2 + 1 : 0;
  return kPlaneBytes * (block / kGroupBlocks + 1 + sub_scales) + block * rotated_block_bytes(type);
}

constexpr size_t rotated_scales_at(DType type, size_t block) {
  return block / kGroupBlocks * (rotated_codes_at(type, kGroupBlocks) - rotated_codes_at(type, 0));
}

constexpr size_t sub_scales_at(size_t block) {
  return rotated_codes_at(DType::rotated_int4, block / 2 * 2) - kPlaneBytes;
}

/// No integer product takes FP8, and floating-point ones are several times slower. Rounding it to
/// Q8_0 adds little to the error that it has already.
constexpr DType held_type(DType type) {
  return type == DType::fp8 ? DType::q8_0 : type;
}

/// Outputs and inputs are padded with zeros to whole panels and blocks. The last group may be
/// short.
struct PackedMatrix {
  DType type;
  int outputs;
  int inputs;
  int scaled_blocks = 1;
  const std::byte* data = nullptr;
  /// The model's input that each of the panels' inputs stands for; null if they are in order.
  const int32_t* input_order = nullptr;
  /// What a rotated type's inputs are multiplied by before their rotation. `data` ends in a copy.
  const float* input_factors = nullptr;
  /// Multiplies the sums, and is no part of `data`.
  TensorScale tensor_scale = {};

  PanelLayout layout() const { return panel_layout(type, scaled_blocks); }
  int panels() const { return ceil_div(outputs, kPanelOutputs); }
  int blocks() const { return ceil_div(inputs, is_rotated(type) ? kRotatedInputs : kBlockInputs); }
  size_t factors_at() const { return panels() * panel_bytes(); }
  size_t bytes() const { return factors_at() + (is_rotated(type) ? sizeof(float) * inputs : 0); }

  size_t panel_bytes() const {
    if (is_rotated(type)) return rotated_codes_at(type, blocks() - 1) + rotated_block_bytes(type);
    const PanelLayout parts = layout();
    return static_cast<size_t>(ceil_div(blocks(), parts.group_blocks)) * parts.codes_at +
           static_cast<size_t>(blocks()) * parts.block_bytes;
  }
};

}  // namespace tokenmill::cpu
