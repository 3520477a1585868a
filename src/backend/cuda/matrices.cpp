#include "backend/cuda/matrices.h"

#include <algorithm>

#include "backend/cuda/hopper/gemm.h"
#include "backend/cuda/row_packer.h"
#include "base/arithmetic.h"
#include "formats/scaled_matrix.h"

namespace tokenmill::cuda {
namespace {

/// How many scales a matrix has as Matrix::block_scales.
size_t count_block_scales(const MatrixSource& source, const MatrixView& view) {
  const auto& scaled = source.tensor.scaled;
  if (view.format != WeightFormat::fp8 || view.group_shift == kWholeRowShift ||
      scaled->group_inputs % kScaleBlock != 0) {
    return 0;
  }
  const auto band = [&](int64_t output) {
    return scaled->stored_output(output) / scaled->group_outputs;
  };
  for (int64_t output = 0; output < scaled->outputs; ++output) {
    if (band(output) != band(output - output % kScaleBlock)) return 0;
  }
  return ceil_div(scaled->outputs, kScaleBlock) * (view.inputs / kScaleBlock);
}

/// Packs a matrix a slab at a time, so that the host never holds much of it.
class SlabWriter {
 public:
  SlabWriter(const Gpu& gpu, ThreadPool& pool) : gpu_(gpu), pool_(pool) {}

  void write(const MatrixSource& source, const MatrixView& view, const PackedRow& target,
             float* block_scales) {
    constexpr size_t kSlabBytes = size_t{64} << 20;
    const size_t row_bytes = view.row_bytes();
    const size_t row_groups = view.row_groups();
    const int slab_rows = std::max<int>(1, kSlabBytes / row_bytes / kOutputStep) * kOutputStep;
    std::vector<RowPacker> packers(pool_.size(), RowPacker(source, view));
    for (int first = 0; first < view.outputs; first += slab_rows) {
      const int rows = std::min(slab_rows, view.outputs - first);
      codes_.assign(rows * row_bytes, 0);
      groups_.assign(rows * row_groups, 0);
      scales_.assign(rows, 0);
      pool_.run(rows / kOutputStep, [&](int task, int worker) {
        const int end = std::min<int>((task + 1) * kOutputStep, source.tensor.rows - first);
        for (int row = task * kOutputStep; row < end; ++row) {
          packers[worker].pack(first + row, {&codes_[row * row_bytes],
                                             groups_.data() + row * row_groups, &scales_[row]});
        }
      });
      gpu_.write(target.codes + first * row_bytes, codes_.data(), codes_.size());
      gpu_.write(target.groups + first * row_groups, groups_.data(), 4 * groups_.size());
      gpu_.write(target.scale + first, scales_.data(), 4 * scales_.size());
      if (block_scales != nullptr) write_block_scales(*source.tensor.scaled, first, block_scales);
    }
  }

 private:
  /// Those of the blocks that start in the slab.
  void write_block_scales(const ScaledMatrix& matrix, int64_t first, float* target) const {
    const int64_t first_block = ceil_div(first, kScaleBlock);
    const int64_t end = std::min(first + std::ssize(scales_), matrix.outputs);
    std::vector<float> scales;
    for (int64_t output = first_block * kScaleBlock; output < end; output += kScaleBlock) {
      for (int64_t input = 0; input < matrix.inputs; input += kScaleBlock) {
        scales.push_back(matrix.scale(output, input / matrix.group_inputs) /
                         scales_[output - first]);
      }
    }
    gpu_.write(target + first_block * ceil_div(matrix.inputs, kScaleBlock), scales.data(),
               4 * scales.size());
  }

  const Gpu& gpu_;
  ThreadPool& pool_;
  std::vector<uint8_t> codes_;
  std::vector<uint32_t> groups_;
  std::vector<float> scales_;
};

}  // namespace

size_t stored_bytes(const MatrixView& view) {
  return view.outputs * (view.row_bytes() + 4 * view.row_groups() + 4);
}

Matrices::Matrices(std::span<const MatrixSource> sources, const Gpu& gpu, ThreadPool& pool) {
  size_t code_bytes = 0;
  size_t groups = 0;
  size_t outputs = 0;
  size_t blocks = 0;
  for (const MatrixSource& source : sources) {
    const MatrixView view = layout_of(source);
    code_bytes += view.outputs * view.row_bytes();
    groups += view.outputs * view.row_groups();
    outputs += view.outputs;
    blocks += count_block_scales(source, view);
  }
  codes_ = gpu.allocate<uint8_t>(code_bytes);
  groups_ = gpu.allocate<uint32_t>(groups);
  scales_ = gpu.allocate<float>(outputs);
  block_scales_ = gpu.allocate<float>(blocks);

  PackedRow next{codes_.get(), groups_.get(), scales_.get()};
  float* next_blocks = block_scales_.get();
  SlabWriter writer(gpu, pool);
  for (const MatrixSource& source : sources) {
    MatrixView view = layout_of(source);
    view.codes = next.codes;
    view.groups = next.groups;
    view.scales = next.scale;
    const size_t own_blocks = count_block_scales(source, view);
    float* block_scales = own_blocks != 0 ? next_blocks : nullptr;
    next_blocks += own_blocks;
    writer.write(source, view, next, block_scales);
    matrices_.push_back({view, static_cast<int>(source.tensor.rows),
                         static_cast<int>(source.tensor.columns), place_order(source.tensor, gpu),
                         block_scales});
    next = {next.codes + view.outputs * view.row_bytes(),
            next.groups + view.outputs * view.row_groups(), next.scale + view.outputs};
  }
}

const int32_t* Matrices::place_order(const Tensor& tensor, const Gpu& gpu) {
  if (!tensor.scaled || tensor.scaled->input_order.empty()) return nullptr;
  const std::vector<int32_t>& order = tensor.scaled->input_order;
  DeviceArray<int32_t>& placed = orders_[order];
  if (!placed) placed = gpu.copy_of(order.data(), order.size());
  return placed.get();
}

}  // namespace tokenmill::cuda
