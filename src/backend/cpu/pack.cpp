#include "backend/cpu/pack.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>
#include <vector>

#include "backend/cpu/planes.h"
#include "formats/quantize.h"
#include "formats/scaled_matrix.h"

namespace tokenmill::cpu {
namespace {

using FactorRows = std::array<int8_t, 32 * kPanelOutputs>;

uint32_t read_word(const void* bytes, int index) {
  uint32_t word = 0;
  std::memcpy(&word, static_cast<const std::byte*>(bytes) + 4 * index, 4);
  return word;
}

void write_word(void* bytes, int index, uint32_t word) {
  std::memcpy(static_cast<std::byte*>(bytes) + 4 * index, &word, 4);
}

/// Sub-offsets, where a type has them, follow the sub-scales.
template <typename Block>
auto& factor_of(QuantScheme scheme, Block& block, int row) {
  const int sub_scales = 8 * kBlockInputs / scheme.sub_values;
  return row >= sub_scales ? block.sub_offsets[row - sub_scales] : block.sub_scales[row];
}

void pack_factors(DType type, std::span<const QuantBlock> outputs, std::byte* group) {
  const QuantScheme scheme = quant_scheme(type);
  const PanelLayout layout = panel_layout(type);
  FactorRows rows{};
  for (size_t output = 0; output < outputs.size(); ++output) {
    for (int row = 0; row < layout.factor_rows; ++row) {
      const int factor = factor_of(scheme, outputs[output], row) + layout.factor_zero;
      rows[row * kPanelOutputs + output] =
          static_cast<int8_t>(scheme.has_odd_sub_scales() ? factor / 2 : factor);
    }
  }
  for (int plane = 0; plane < (layout.entry_tops_at - layout.factors_at) / kPlaneBytes; ++plane) {
    for (int word = 0; word < 16; ++word) {
      const auto step = [&](int s) { return read_word(rows.data(), s * 16 + word); };
      write_word(group + layout.factors_at, plane * 16 + word,
                 pack_plane(layout.factor_bits, plane, step));
    }
  }
}

void unpack_factors(DType type, const std::byte* group, int output, QuantBlock& block) {
  const QuantScheme scheme = quant_scheme(type);
  const PanelLayout layout = panel_layout(type);
  for (int row = 0; row < layout.factor_rows; ++row) {
    const int at = row % 4 * kPanelOutputs + output;
    const auto plane = [&](int i) { return read_word(group + layout.factors_at, i * 16 + at / 4); };
    const uint32_t factor = unpack_step(layout.factor_bits, row / 4, plane) >> (at % 4 * 8);
    factor_of(scheme, block, row) = static_cast<int8_t>(
        scheme.has_odd_sub_scales() ? 2 * factor + 1 : factor - layout.factor_zero);
  }
}

template <int Bits>
void pack_codes(const uint8_t* __restrict codes, std::byte* __restrict planes) {
#pragma GCC unroll 8
  for (int plane = 0; plane < Bits; ++plane) {
    const auto step = [&](int s) { return read_word(codes, s); };
    write_word(planes, plane * kPanelOutputs, pack_plane(Bits, plane, step));
  }
}

/// One output's 32 codes.
[[gnu::always_inline]] inline void pack_block(int bits, const uint8_t* codes, std::byte* planes,
                                              size_t output) {
  planes += 4 * output;
  switch (bits) {
    case 0:
      return;
    case 1:
      return pack_codes<1>(codes, planes);
    case 2:
      return pack_codes<2>(codes, planes);
    case 3:
      return pack_codes<3>(codes, planes);
    case 4:
      return pack_codes<4>(codes, planes);
    case 5:
      return pack_codes<5>(codes, planes);
    case 6:
      return pack_codes<6>(codes, planes);
    default:
      return pack_codes<8>(codes, planes);
  }
}

void unpack_block(int bits, const std::byte* planes, int output, uint8_t* codes) {
  if (bits == 0) return;
  const auto plane = [&](int p) { return read_word(planes, p * kPanelOutputs + output); };
  for (int step = 0; step < kBlockSteps; ++step) {
    write_word(codes, step, unpack_step(bits, step, plane));
  }
}

void pack_entries(const QuantScheme& scheme, const PanelLayout& layout, const QuantBlock& block,
                  std::byte* group, size_t output) {
  std::array<uint8_t, 64> tops;
  for (int i = 0; i < 4 * layout.group_blocks * layout.entry_planes; ++i) {
    group[layout.entries_at + i * kPanelOutputs + output] =
        static_cast<std::byte>(block.entries[i]);
    tops[i] = block.entries[i] >> 8;
  }
  const int bits = scheme.entry_bits - 8;
  std::byte* target = group + layout.entry_tops_at + output;
  for (int plane = 0; plane < bits; ++plane) {
    const uint32_t word = pack_plane(bits, plane, [&](int s) { return read_word(tops.data(), s); });
    for (int i = 0; i < 4; ++i, target += kPanelOutputs)
      *target = static_cast<std::byte>(word >> 8 * i);
  }
}

void unpack_entries(const QuantScheme& scheme, const PanelLayout& layout, const std::byte* group,
                    int output, QuantBlock& block) {
  const auto byte_at = [&](int field, int row) {
    return static_cast<uint32_t>(group[field + row * kPanelOutputs + output]);
  };
  const int bits = scheme.entry_bits - 8;
  for (int i = 0; i < 4 * layout.group_blocks * layout.entry_planes; ++i) {
    const auto plane = [&](int p) { return byte_at(layout.entry_tops_at, 4 * p + i % 4); };
    const uint32_t top = bits != 0 ? unpack_step(bits, i / 4, plane) : 0;
    block.entries[i] = byte_at(layout.entries_at, i) | top << 8;
  }
}

void pack_group(DType type, std::span<const QuantBlock> outputs, std::byte* group) {
  const QuantScheme scheme = quant_scheme(type);
  const PanelLayout layout = panel_layout(type);
  for (size_t output = 0; output < outputs.size(); ++output) {
    const QuantBlock& block = outputs[output];
    if (type == DType::mxfp4) {
      group[output] = static_cast<std::byte>(block.scale);
    } else if (type != DType::nvfp4) {
      std::memcpy(group + 2 * output, &block.scale, 2);
    }
    if (scheme.has_offset) std::memcpy(group + layout.offsets_at + 2 * output, &block.offset, 2);
    if (scheme.entry_values != 0) pack_entries(scheme, layout, block, group, output);
    for (int i = 0; i < layout.group_blocks; ++i) {
      pack_block(scheme.own_bits(), &block.codes[i * kBlockInputs],
                 group + layout.codes_at + i * layout.block_bytes, output);
    }
  }
  if (scheme.sub_values != 0) pack_factors(type, outputs, group);
}

void unpack_group(DType type, const std::byte* group, int output, QuantBlock& block) {
  const QuantScheme scheme = quant_scheme(type);
  const PanelLayout layout = panel_layout(type);
  if (type == DType::mxfp4) {
    block.scale = static_cast<uint8_t>(group[output]);
  } else if (type != DType::nvfp4) {
    std::memcpy(&block.scale, group + 2 * output, 2);
  }
  if (scheme.has_offset) std::memcpy(&block.offset, group + layout.offsets_at + 2 * output, 2);
  unpack_factors(type, group, output, block);
  if (scheme.entry_values != 0) unpack_entries(scheme, layout, group, output, block);
  for (int i = 0; i < layout.group_blocks; ++i) {
    unpack_block(scheme.own_bits(), group + layout.codes_at + i * layout.block_bytes, output,
                 &block.codes[i * kBlockInputs]);
  }
}

void pack_scaled_panel(const ScaledMatrix& source, const PackedMatrix& shape, int first, int count,
                       std::byte* panel) {
  const QuantScheme scheme = quant_scheme(shape.type);
  const PanelLayout layout = shape.layout();
  std::vector<uint8_t> codes(static_cast<size_t>(count) * shape.inputs);
  source.read_codes(first, count, codes.data());
  for (int block = 0; block < shape.blocks(); ++block, panel += layout.block_bytes) {
    if (block % layout.group_blocks == 0) {
      const int group = block / layout.group_blocks;
      for (int output = 0; output < count; ++output) {
        write_word(panel, output, std::bit_cast<uint32_t>(source.scale(first + output, group)));
        if (!scheme.has_offset) continue;
        panel[layout.offsets_at + output] =
            static_cast<std::byte>(source.zero(first + output, group) - scheme.zero);
      }
      panel += layout.codes_at;
    }
    for (int output = 0; output < count; ++output) {
      pack_block(scheme.bits, &codes[output * shape.inputs + block * kBlockInputs], panel, output);
    }
  }
}

void unpack_scaled_output(const PackedMatrix& matrix, const std::byte* panel, int output,
                          float* values) {
  const QuantScheme scheme = quant_scheme(matrix.type);
  const PanelLayout layout = matrix.layout();
  for (int block = 0; block < matrix.blocks(); ++block) {
    const std::byte* group = panel + block / layout.group_blocks * layout.group_bytes;
    const auto scale = std::bit_cast<float>(read_word(group, output));
    const int zero =
        scheme.zero +
        (scheme.has_offset ? static_cast<int8_t>(group[layout.offsets_at + output]) : 0);
    std::array<uint8_t, kBlockInputs> codes;
    unpack_block(scheme.bits,
                 group + layout.codes_at + block % layout.group_blocks * layout.block_bytes, output,
                 codes.data());
    for (int i = 0; i < kBlockInputs; ++i) {
      const int place = block * kBlockInputs + i;
      values[matrix.input_order != nullptr ? matrix.input_order[place] : place] =
          scale * static_cast<float>(codes[i] - zero);
    }
  }
}

int rotated_bits(DType type) {
  return type == DType::rotated_int8 ? 8 : 4;
}

size_t sub_scale_at(int block, int output, int lane) {
  return sub_scales_at(block) + 4 * output + 2 * lane + block % 2;
}

void pack_rotated_panel(const Tensor& tensor, const PackedMatrix& shape, int first, int count,
                        const Kernels& kernels, std::byte* panel) {
  const int bits = rotated_bits(shape.type);
  std::vector<float> row(shape.inputs);
  std::vector<float> inverses(shape.inputs);
  for (int i = 0; i < shape.inputs; ++i) inverses[i] = 1 / shape.input_factors[i];
  for (int output = 0; output < count; ++output) {
    dequantize_rows(tensor, first + output, 1, row.data());
    kernels.rotate(row.data(), inverses.data(), shape.inputs, row.data());
    float scale = 0;
    for (int i = 0; i < shape.blocks(); ++i) {
      if (i % kGroupBlocks == 0) {
        scale = rotated_scale(shape.type, std::span(row).subspan(i * kRotatedInputs));
        write_word(panel + rotated_scales_at(shape.type, i), output,
                   std::bit_cast<uint32_t>(scale));
      }
      const RotatedBlock block = quantize_rotated(shape.type, &row[i * kRotatedInputs], scale);
      std::byte* planes = panel + rotated_codes_at(shape.type, i);
      pack_block(bits, block.codes.data(), planes, output);
      pack_block(bits, &block.codes[kBlockInputs], planes + bits * kPlaneBytes, output);
      for (int lane = 0; lane < 2 && bits == 4; ++lane) {
        panel[sub_scale_at(i, output, lane)] = std::byte{block.sub_scales[lane]};
      }
    }
  }
}

void unpack_rotated_output(const PackedMatrix& matrix, const std::byte* panel, int output,
                           float* values) {
  const int bits = rotated_bits(matrix.type);
  for (int i = 0; i < matrix.blocks(); ++i) {
    const auto scale =
        std::bit_cast<float>(read_word(panel + rotated_scales_at(matrix.type, i), output));
    RotatedBlock block{};
    const std::byte* planes = panel + rotated_codes_at(matrix.type, i);
    unpack_block(bits, planes, output, block.codes.data());
    unpack_block(bits, planes + bits * kPlaneBytes, output, &block.codes[kBlockInputs]);
    for (int lane = 0; lane < 2 && bits == 4; ++lane) {
      block.sub_scales[lane] = static_cast<uint8_t>(panel[sub_scale_at(i, output, lane)]);
    }
    dequantize_rotated(matrix.type, block, scale, values + i * kRotatedInputs);
  }
  unrotate_row(std::span(values, matrix.inputs), matrix.input_factors);
}

/// Where a floating-point panel has a weight, counted in weights.
size_t float_place(DType type, size_t input, size_t output) {
  return type == DType::bf16 ? (input / 2 * kPanelOutputs + output) * 2 + input % 2
                             : input * kPanelOutputs + output;
}

using PanelRows = std::span<const std::span<const std::byte>>;

template <DType Type>
void transpose_values(PanelRows rows, int inputs, std::byte* panel) {
  constexpr size_t kBytes = Type == DType::f32 ? 4 : 2;
  for (int first = 0; first < inputs; first += kBlockInputs) {
    const int end = std::min(first + kBlockInputs, inputs);
    for (size_t output = 0; output < rows.size(); ++output) {
      const std::byte* row = rows[output].data();
      for (size_t input = first; input < static_cast<size_t>(end); ++input) {
        std::memcpy(panel + float_place(Type, input, output) * kBytes, row + input * kBytes,
                    kBytes);
      }
    }
  }
}

void pack_rows(const Tensor& tensor, const PackedMatrix& shape, int first, int count,
               std::byte* panel) {
  std::array<std::span<const std::byte>, kPanelOutputs> rows;
  std::array<std::vector<std::byte>, kPanelOutputs> rooms;
  for (int i = 0; i < count && !tensor.scaled; ++i) rows[i] = tensor.row(first + i, rooms[i]);
  const PanelRows given = PanelRows(rows).first(count);
  if (shape.type == DType::f32) return transpose_values<DType::f32>(given, shape.inputs, panel);
  if (shape.type == DType::f16) return transpose_values<DType::f16>(given, shape.inputs, panel);
  if (shape.type == DType::bf16) return transpose_values<DType::bf16>(given, shape.inputs, panel);

  const PanelLayout layout = panel_layout(shape.type);
  std::array<QuantBlock, kPanelOutputs> blocks;
  for (int group = 0; group < shape.blocks() / layout.group_blocks; ++group) {
    for (int i = 0; i < count; ++i) {
      if (tensor.scaled) {
        tensor.scaled->read_block(first + i, group, blocks[i]);
      } else {
        read_block_as(shape.type, tensor, rows[i], group, blocks[i]);
      }
    }
    pack_group(shape.type, std::span(blocks).first(count), panel + group * layout.group_bytes);
  }
}

void pack_panel(const Tensor& tensor, const PackedMatrix& shape, int index, const Kernels& kernels,
                std::byte* panel) {
  const int first = index * kPanelOutputs;
  const int count = std::min(kPanelOutputs, shape.outputs - first);
  if (is_rotated(shape.type))
    return pack_rotated_panel(tensor, shape, first, count, kernels, panel);
  if (!has_separate_scales(tensor.type)) return pack_rows(tensor, shape, first, count, panel);
  if (shape.type == tensor.type)
    return pack_scaled_panel(*tensor.scaled, shape, first, count, panel);
  std::vector<float> values(count * tensor.columns);
  dequantize_rows(tensor, first, count, values.data());
  pack_rows({"", DType::f32, count, tensor.columns, std::as_bytes(std::span(values))}, shape, 0,
            count, panel);
}

struct PanelToPack {
  const Tensor* tensor;
  const PackedMatrix* shape;
  int index;
  std::byte* target;
};

void pack_slice(std::span<const PanelToPack> panels, const Kernels& kernels, ThreadPool& pool) {
  // Long runs, so that threads seldom wait for the same huge page to be cleared.
  const size_t count = panels.size();
  const size_t tasks = std::min<size_t>(count, 2 * pool.size());
  pool.run(static_cast<int>(tasks), [&](int task, int /*worker*/) {
    for (size_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) {
      pack_panel(*panels[i].tensor, *panels[i].shape, panels[i].index, kernels, panels[i].target);
    }
  });
  std::set<const MappedFile*> files;
  for (const PanelToPack& panel : panels) files.insert(panel.tensor->file);
  for (const MappedFile* file : files) {
    if (file != nullptr) file->release(file->bytes());
  }
}

}  // namespace

PackedMatrix packed_shape(const MatrixSource& source) {
  const Tensor& tensor = source.tensor;
  const int64_t group_inputs =
      has_separate_scales(tensor.type) ? tensor.scaled->group_inputs : kBlockInputs;
  return {.type = held_type(source.type),
          .outputs = static_cast<int>(tensor.rows),
          .inputs = static_cast<int>(tensor.columns),
          .scaled_blocks = static_cast<int>(group_inputs / kBlockInputs),
          .tensor_scale = tensor.tensor_scale(0)};
}

std::vector<PackedMatrix> pack_matrices(std::span<const MatrixSource> sources,
                                        const Kernels& kernels, Arena& arena, ThreadPool& pool) {
  // Reading a slice at a time keeps the files' copies out of the resident set. Small matrices share
  // a slice, since letting go of a large file takes longer than packing an expert.
  constexpr size_t kSliceBytes = size_t{32} << 20;
  std::vector<PackedMatrix> matrices(sources.size());
  std::vector<PanelToPack> slice;
  size_t slice_bytes = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Tensor& tensor = sources[i].tensor;
    PackedMatrix& matrix = matrices[i] = packed_shape(sources[i]);
    std::byte* data = arena.allocate(matrix.bytes());
    matrix.data = data;
    if (is_rotated(matrix.type)) {
      auto* factors = reinterpret_cast<float*>(data + matrix.factors_at());
      std::ranges::copy(sources[i].input_factors(pool), factors);
      matrix.input_factors = factors;
    }
    const size_t panel_bytes = matrix.panel_bytes();
    const size_t stored_panel_bytes = kPanelOutputs * storage_bytes(tensor.type, tensor.columns);
    for (int panel = 0; panel < matrix.panels(); ++panel) {
      slice.push_back({&tensor, &matrix, panel, data + panel * panel_bytes});
      slice_bytes += stored_panel_bytes;
      if (slice_bytes < kSliceBytes) continue;
      pack_slice(slice, kernels, pool);
      slice.clear();
      slice_bytes = 0;
    }
  }
  pack_slice(slice, kernels, pool);
  return matrices;
}

void unpack_output(const PackedMatrix& matrix, int output, float* values) {
  const std::byte* panel = matrix.data + output / kPanelOutputs * matrix.panel_bytes();
  const int lane = output % kPanelOutputs;
  if (has_separate_scales(matrix.type)) return unpack_scaled_output(matrix, panel, lane, values);
  if (is_rotated(matrix.type)) return unpack_rotated_output(matrix, panel, lane, values);
  const PanelLayout layout = matrix.layout();
  const size_t value_bytes = info(matrix.type).block_bytes;
  const int group_inputs = layout.group_blocks * kBlockInputs;
  for (int first = 0; first < matrix.inputs; first += group_inputs, panel += layout.group_bytes) {
    if (is_quantized(matrix.type)) {
      QuantBlock block;
      unpack_group(matrix.type, panel, lane, block);
      dequantize_block(matrix.type, block, values + first, matrix.tensor_scale);
      continue;
    }
    std::array<std::byte, kBlockInputs * sizeof(float)> stored;
    const int count = std::min(kBlockInputs, matrix.inputs - first);
    for (int i = 0; i < count; ++i) {
      std::memcpy(&stored[i * value_bytes], panel + float_place(matrix.type, i, lane) * value_bytes,
                  value_bytes);
    }
    dequantize(matrix.type, std::span(stored).first(count * value_bytes), values + first);
  }
}

}  // namespace tokenmill::cpu
