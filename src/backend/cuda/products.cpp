#include "backend/cuda/products.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill::cuda {
namespace {

constexpr int kMaxSplits = 8;
constexpr int kSliceRowStep = 64;

/// About two blocks for each multiprocessor of the largest GPU. Being no property of the GPU at
/// hand, it gives the same sums on all of them.
constexpr int kBusyBlocks = 256;

/// A matrix with few outputs cuts its inputs into splits, so that one row keeps the GPU busy. Their
/// sums are added in order at every number of rows.
int split_steps(const MatrixView& matrix) {
  const int steps = matrix.inputs / kInputStep;
  const int tiles = ceil_div(matrix.outputs, product_tile(false).outputs);
  const int splits = std::min(ceil_div(2 * kBusyBlocks, tiles), kMaxSplits);
  return std::max(2, ceil_div(steps, splits));
}

bool takes_large_mma_tile(int padded) {
  return padded > 2 * product_tile(false).rows;
}

}  // namespace

void queue_stage(CommandQueue& queue, const StageArgs& args, int padded, bool is_only_stage) {
  Launch shape{padded, 1, 1, row_threads(args.input.width), kReductionBytes};
  const std::optional<FinishArgs> last = queue.last(finish_kernel());
  if (last && last->rows == args.rows && last->outputs[0].values == args.input.values &&
      last->outputs[1].values == nullptr) {
    queue.drop_last();
    const int64_t with_row = kReductionBytes + int64_t{4} * args.input.width;
    const bool is_transient =
        last->outputs[0].is_read_once && is_only_stage && with_row <= kMaxSharedBytes;
    if (is_transient) shape.shared_bytes = static_cast<int>(with_row);
    queue.launch(finish_and_stage_kernel(), shape, {last->outputs[0], args, is_transient ? 1 : 0});
  } else {
    queue.launch(stage_kernel(), shape, args);
  }
}

Launch product_launch(const MatrixView& matrix, bool large, int row_tiles, int splits) {
  const ProductTile tile = product_tile(large);
  return {row_tiles, ceil_div(matrix.outputs, tile.outputs), splits, kProductThreads,
          tile.stages * product_stage_bytes(matrix.format, tile)};
}

std::string product_variant(const Gpu& gpu, const Matrix& matrix, int rows) {
  const int padded = padded_rows(rows);
  if (const std::optional<GemmType> type = gemm_type(gpu, matrix)) {
    constexpr std::array kTypes = {"fp16", "fp8", "fp8 blocks"};
    const GemmTile tile = gemm_tile(*type, takes_large_gemm_tile(*type, matrix.view, padded));
    return fmt::format("wgmma {} {}x{}", kTypes[static_cast<int>(*type)], tile.outputs, tile.rows);
  }
  constexpr std::array kFormats = {"4-bit", "8-bit", "fp8", "16-bit", "fp4"};
  const ProductTile tile = product_tile(takes_large_mma_tile(padded));
  return fmt::format("mma {} {}x{}", kFormats[static_cast<int>(matrix.view.format)], tile.outputs,
                     tile.rows);
}

Products::Products(const Gpu& gpu, CommandQueue& queue, const Matrices& matrices)
    : gpu_(gpu), queue_(queue) {
  for (const Matrix& matrix : matrices.all()) {
    most_inputs_ = std::max<size_t>(most_inputs_, matrix.view.inputs);
    most_outputs_ = std::max<size_t>(most_outputs_, matrix.view.outputs);
  }
}

std::optional<GemmType> Products::gemm_type_of(const Product& product) const {
  return product.is_router ? std::nullopt : gemm_type(gpu_, *product.matrix);
}

bool Products::shares_stage(const Product& last, const Product& next) const {
  return last.matrix->order == next.matrix->order &&
         gemm_type_of(last).value_or(GemmType::halves) ==
             gemm_type_of(next).value_or(GemmType::halves);
}

bool Products::continues(const Product& last, const Product& next) const {
  const MatrixView& a = last.matrix->view;
  const MatrixView& b = next.matrix->view;
  const std::optional<GemmType> type = gemm_type_of(last);
  return next.matrix == last.matrix + 1 && a.format == b.format && a.group_shift == b.group_shift &&
         a.zero == b.zero && shares_stage(last, next) && type == gemm_type_of(next) &&
         (type != GemmType::fp8_blocks || a.outputs % kScaleBlock == 0);
}

size_t Products::row_sums_bytes(std::span<const Product> products) const {
  size_t bytes = 0;
  for (const Product& product : products) {
    bytes += product.matrix->view.outputs * (gemm_type_of(product) ? 2 : sizeof(float));
  }
  return bytes;
}

// The tallest matrix is the vocabulary's, which never meets many rows; what does not fit is sliced.
size_t Products::sums_bytes(int rows) const {
  constexpr size_t kAmpleBytes = size_t{512} << 20;
  const size_t row_bytes = kMaxFinishedOutputs * most_outputs_ * sizeof(float);
  return std::max(std::min(row_bytes * padded_rows(rows), kAmpleBytes), row_bytes * kSliceRowStep);
}

size_t Products::scratch_bytes(int rows) const {
  return sums_bytes(rows) + padded_rows(rows) * (2 * most_inputs_ + 4 * (most_inputs_ / kInputStep +
                                                                         kMaxFinishedOutputs));
}

void Products::reserve(int rows) {
  max_rows_ = padded_rows(rows);
  staged_ = gpu_.allocate<uint16_t>(max_rows_ * most_inputs_);
  input_scales_ = gpu_.allocate<float>(max_rows_ * kMaxFinishedOutputs);
  step_scales_ = gpu_.allocate<float>(max_rows_ * (most_inputs_ / kInputStep));
  sums_capacity_ = sums_bytes(rows);
  sums_ = gpu_.allocate<char>(sums_capacity_);
}

void Products::run(const NormedRows& input, int rows, std::span<const Product> products) {
  const size_t fitting = sums_capacity_ / row_sums_bytes(products) / kSliceRowStep * kSliceRowStep;
  const int slice_rows = static_cast<int>(std::min<size_t>(fitting, rows));
  for (int first = 0; first < rows; first += slice_rows) {
    const int count = std::min(slice_rows, rows - first);
    Slice slice{input, queue_.count(count), padded_rows(count)};
    slice.input.values += static_cast<size_t>(first) * input.width;
    run_slice(slice, first, products);
  }
}

void Products::run_slice(Slice slice, int first_row, std::span<const Product> products) {
  const size_t spare_bytes = sums_capacity_ - slice.padded * row_sums_bytes(products);
  FinishArgs finish{.rows = slice.rows};
  int outputs = 0;
  float* scales = nullptr;
  Term term{};
  for (size_t i = 0; i < products.size(); ++i) {
    const Product& product = products[i];
    const Matrix& matrix = *product.matrix;
    if (i == 0 || !shares_stage(products[i - 1], product)) {
      scales = input_scales_.get() + i * max_rows_;
      stage(slice, product, scales, products.size() == 1);
    }
    if (i == 0 || !continues(products[i - 1], product)) {
      Matrix joined = matrix;
      for (size_t j = i + 1; j < products.size() && continues(products[j - 1], products[j]); ++j) {
        joined.view.outputs += products[j].matrix->view.outputs;
      }
      const std::optional<GemmType> type = gemm_type_of(product);
      term = type ? multiply_by_gemm(slice, joined, *type)
                  : multiply_by_mma(slice, joined.view, spare_bytes / products.size());
    }
    term.output_scales = matrix.view.scales;
    term.input_scales = scales;
    term.bias = product.bias;
    if (product.is_factor) {
      finish.outputs[outputs - 1].factor = term;
    } else {
      finish.outputs[outputs++] = {
          .term = term,
          .values = product.output + static_cast<size_t>(first_row) * matrix.outputs,
          .width = matrix.outputs,
          .accumulate = static_cast<int16_t>(product.accumulate),
          .activation = product.activation,
          .is_read_once = product.is_read_once};
    }
    term.sums = static_cast<const char*>(term.sums) + row_sums_bytes(products.subspan(i, 1));
  }
  const int width = std::ranges::max(finish.outputs, {}, &FinishedOutput::width).width;
  const int threads = std::min(256, row_threads(width));
  queue_.launch(finish_kernel(), {slice.padded, ceil_div(width, 8 * threads), outputs, threads},
                finish);
}

void Products::stage(const Slice& slice, const Product& product, float* scales,
                     bool is_only_stage) {
  static_assert(kScaleBlock == kInputStep);
  const GemmType type = gemm_type_of(product).value_or(GemmType::halves);
  queue_stage(queue_,
              {slice.input, product.matrix->order, staged_.get(), scales, slice.rows,
               product.matrix->view.inputs, type == GemmType::halves ? 0 : 1,
               type == GemmType::fp8_blocks ? step_scales_.get() : nullptr},
              slice.padded, is_only_stage);
}

Term Products::multiply_by_gemm(Slice& slice, const Matrix& matrix, GemmType type) {
  const MatrixView& view = matrix.view;
  auto* sums = reinterpret_cast<uint16_t*>(sums_.get() + slice.used_bytes);
  const float unit = gemm_sum_unit(type, view.inputs);
  queue_.call(start_gemm,
              GemmArgs{view.codes, staged_.get(), matrix.block_scales, step_scales_.get(), sums,
                       view.outputs, view.inputs, slice.padded, 1 / unit, type,
                       static_cast<int16_t>(takes_large_gemm_tile(type, view, slice.padded))});
  slice.used_bytes += sizeof(uint16_t) * slice.padded * view.outputs;
  return {.sums = sums, .row_stride = view.outputs, .splits = 1, .half_unit = unit};
}

Term Products::multiply_by_mma(Slice& slice, const MatrixView& matrix, size_t spare_bytes) {
  auto* sums = reinterpret_cast<float*>(sums_.get() + slice.used_bytes);
  const size_t split_floats = static_cast<size_t>(slice.padded) * matrix.outputs;
  Term term{.sums = sums, .row_stride = matrix.outputs, .splits = 1};
  const bool large = takes_large_mma_tile(slice.padded);
  const int steps = split_steps(matrix);
  const int splits = ceil_div(matrix.inputs / kInputStep, steps);
  Launch shape = product_launch(matrix, large, ceil_div(slice.padded, product_tile(large).rows), 1);
  if (shape.x * shape.y < 2 * kBusyBlocks / (large ? 4 : 1) &&
      (splits - 1) * split_floats * sizeof(float) <= spare_bytes) {
    term.splits = shape.z = splits;
    term.split_stride = static_cast<int32_t>(split_floats);
  }
  queue_.launch(product_kernel(matrix.format, large), shape,
                {matrix, staged_.get(), sums, slice.rows, steps, term.split_stride});
  slice.used_bytes += term.splits * split_floats * sizeof(float);
  return term;
}

}  // namespace tokenmill::cuda
