#include "backend/cuda/products.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"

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

}  // namespace

void queue_stage(CommandQueue& queue, const StageArgs& args, int padded) {
  const Launch shape{padded, 1, 1, row_threads(args.input.width), kReductionBytes};
  const std::optional<FinishArgs> last = queue.last(finish_kernel());
  if (last && last->rows == args.rows && last->outputs[0].values == args.input.values &&
      last->outputs[1].values == nullptr) {
    queue.drop_last();
    queue.launch(finish_and_stage_kernel(), shape, {last->outputs[0], args});
  } else {
    queue.launch(stage_kernel(), shape, args);
  }
}

Launch product_launch(const MatrixView& matrix, bool large, int row_tiles, int splits) {
  const ProductTile tile = product_tile(large);
  return {row_tiles, ceil_div(matrix.outputs, tile.outputs), splits, kProductThreads,
          tile.stages * product_stage_bytes(matrix.format, tile)};
}

Products::Products(const Gpu& gpu, CommandQueue& queue, const Matrices& matrices, bool may_use_blas)
    : gpu_(gpu), queue_(queue), may_use_blas_(may_use_blas) {
  for (const Matrix& matrix : matrices.all()) {
    most_inputs_ = std::max<size_t>(most_inputs_, matrix.view.inputs);
    most_outputs_ = std::max<size_t>(most_outputs_, matrix.view.outputs);
    if (uses_blas(matrix.view)) queue.load_blas();
  }
}

bool Products::uses_blas(const MatrixView& matrix) const {
  const bool is_plain_fp8 =
      matrix.format == WeightFormat::fp8 && matrix.group_shift == kWholeRowShift && gpu_.has_fp8();
  return may_use_blas_ && (matrix.format == WeightFormat::halves || is_plain_fp8);
}

bool Products::uses_blas(const Product& product) const {
  return !product.avoids_blas && uses_blas(product.matrix->view);
}

bool Products::stages_fp8(const Product& product) const {
  return uses_blas(product) && product.matrix->view.format == WeightFormat::fp8;
}

bool Products::continues(const Product& last, const Product& next) const {
  const MatrixView& a = last.matrix->view;
  const MatrixView& b = next.matrix->view;
  return next.matrix == last.matrix + 1 && a.format == b.format && a.group_shift == b.group_shift &&
         a.zero == b.zero && last.matrix->order == next.matrix->order &&
         uses_blas(last) == uses_blas(next);
}

// The tallest matrix is the vocabulary's, which never meets many rows; what does not fit is sliced.
size_t Products::sums_bytes(int rows) const {
  constexpr size_t kAmpleBytes = size_t{512} << 20;
  const size_t row_bytes = kMaxFinishedOutputs * most_outputs_ * sizeof(float);
  return std::max(std::min(row_bytes * padded_rows(rows), kAmpleBytes), row_bytes * kSliceRowStep);
}

size_t Products::scratch_bytes(int rows) const {
  return sums_bytes(rows) + padded_rows(rows) * (2 * most_inputs_ + 4 * kMaxFinishedOutputs);
}

void Products::reserve(int rows) {
  max_rows_ = padded_rows(rows);
  staged_ = gpu_.allocate<uint16_t>(max_rows_ * most_inputs_);
  input_scales_ = gpu_.allocate<float>(max_rows_ * kMaxFinishedOutputs);
  sums_capacity_ = sums_bytes(rows);
  sums_ = gpu_.allocate<char>(sums_capacity_);
}

void Products::run(const NormedRows& input, int rows, std::span<const Product> products) {
  size_t row_bytes = 0;
  for (const Product& product : products) row_bytes += product.matrix->view.outputs * sizeof(float);
  const size_t fitting = sums_capacity_ / row_bytes / kSliceRowStep * kSliceRowStep;
  const int slice_rows = static_cast<int>(std::min<size_t>(fitting, rows));
  for (int first = 0; first < rows; first += slice_rows) {
    const int count = std::min(slice_rows, rows - first);
    Slice slice{input, queue_.count(count), padded_rows(count)};
    slice.input.values += static_cast<size_t>(first) * input.width;
    run_slice(slice, first, products);
  }
}

void Products::run_slice(Slice slice, int first_row, std::span<const Product> products) {
  size_t spare_bytes = sums_capacity_;
  for (const Product& product : products) {
    spare_bytes -= sizeof(float) * slice.padded * product.matrix->view.outputs;
  }
  FinishArgs finish{.rows = slice.rows};
  int outputs = 0;
  float* scales = nullptr;
  Term term{};
  for (size_t i = 0; i < products.size(); ++i) {
    const Product& product = products[i];
    const Matrix& matrix = *product.matrix;
    if (i == 0 || matrix.order != products[i - 1].matrix->order ||
        stages_fp8(product) != stages_fp8(products[i - 1])) {
      scales = input_scales_.get() + i * max_rows_;
      queue_stage(queue_,
                  {slice.input, matrix.order, staged_.get(), scales, slice.rows, matrix.view.inputs,
                   stages_fp8(product) ? 1 : 0},
                  slice.padded);
    }
    if (i == 0 || !continues(products[i - 1], product)) {
      MatrixView joined = matrix.view;
      for (size_t j = i + 1; j < products.size() && continues(products[j - 1], products[j]); ++j) {
        joined.outputs += products[j].matrix->view.outputs;
      }
      term = multiply(slice, joined, uses_blas(product), spare_bytes / products.size());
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
          .accumulate = product.accumulate ? 1 : 0,
          .width = matrix.outputs,
          .nonlinearity = product.nonlinearity};
    }
    term.sums = static_cast<const char*>(term.sums) + matrix.view.outputs * (term.is_bf16 ? 2 : 4);
  }
  const int width = std::ranges::max(finish.outputs, {}, &FinishedOutput::width).width;
  const int threads = std::min(256, row_threads(width));
  queue_.launch(finish_kernel(), {slice.padded, ceil_div(width, 8 * threads), outputs, threads},
                finish);
}

Term Products::multiply(Slice& slice, const MatrixView& matrix, bool through_blas,
                        size_t spare_bytes) {
  char* sums = sums_.get() + slice.used_bytes;
  const size_t split_floats = static_cast<size_t>(slice.padded) * matrix.outputs;
  Term term{.sums = sums, .row_stride = matrix.outputs, .splits = 1};
  if (through_blas) {
    term.is_bf16 = matrix.format == WeightFormat::fp8 ? 1 : 0;
    queue_.multiply({{matrix.outputs, matrix.inputs, slice.padded, term.is_bf16},
                     matrix.codes,
                     staged_.get(),
                     sums});
  } else {
    const bool large = slice.padded > 2 * product_tile(false).rows;
    const int steps = split_steps(matrix);
    const int splits = ceil_div(matrix.inputs / kInputStep, steps);
    Launch shape =
        product_launch(matrix, large, ceil_div(slice.padded, product_tile(large).rows), 1);
    if (shape.x * shape.y < 2 * kBusyBlocks / (large ? 4 : 1) &&
        (splits - 1) * split_floats * sizeof(float) <= spare_bytes) {
      term.splits = shape.z = splits;
      term.split_stride = static_cast<int32_t>(split_floats);
    }
    queue_.launch(product_kernel(matrix.format, large), shape,
                  {matrix, staged_.get(), reinterpret_cast<float*>(sums), slice.rows, steps,
                   term.split_stride});
  }
  slice.used_bytes += term.splits * split_floats * sizeof(float);
  return term;
}

}  // namespace tokenmill::cuda
