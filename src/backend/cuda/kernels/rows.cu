#include "backend/cuda/kernels/rows.h"

#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/fp8.h"

namespace tokenmill::cuda {
namespace {

__device__ __forceinline__ bool is_padding(const int32_t* rows) {
  return static_cast<int>(blockIdx.x) >= *rows;
}

template <typename T>
__device__ __forceinline__ T* own_row(T* rows, size_t width) {
  return rows + blockIdx.x * width;
}

/// The block's row, normalised. Making it reads only the columns that a thread's index selects.
class NormedRow {
 public:
  __device__ __forceinline__ explicit NormedRow(const NormedRows& rows)
      : rows_(rows), values_(own_row(rows.values, rows.width)) {
    if (rows.weight == nullptr) return;
    if (rows.bias != nullptr) mean_ = average([&](float value) { return value; });
    const float variance = average([&](float value) { return (value - mean_) * (value - mean_); });
    factor_ = 1 / sqrtf(variance + rows.epsilon);
  }

  __device__ __forceinline__ float operator[](int i) const {
    if (rows_.weight == nullptr) return values_[i];
    const float value = (values_[i] - mean_) * factor_ * rows_.weight[i];
    return rows_.bias == nullptr ? value : value + rows_.bias[i];
  }

 private:
  template <typename Map>
  __device__ __forceinline__ float average(const Map& map) const {
    float sum = 0;
#pragma unroll 4
    for (int i = thread_index(); i < rows_.width; i += thread_count()) sum += map(values_[i]);
    return reduce_block(sum, Sum()) / static_cast<float>(rows_.width);
  }

  const NormedRows& rows_;
  const float* values_;
  float mean_ = 0;
  float factor_ = 1;
};

/// The power of two that brings `largest` to about 2^13, well inside fp16.
__device__ __forceinline__ float half_scale(float largest) {
  return __uint_as_float((greatest(__float_as_uint(largest) >> 23, 30U) - 13) << 23);
}

__device__ __forceinline__ void stage_row(const StageArgs& args) {
  const NormedRow row(args.input);
  const int width = args.input.width;
  float largest = 0;
#pragma unroll 4
  for (int i = thread_index(); i < width; i += thread_count()) {
    largest = fmaxf(largest, fabsf(row[i]));
  }
  largest = reduce_block(largest, Greatest());
  const float scale = args.is_fp8 != 0 ? fmaxf(largest, 1e-20F) / kMaxFp8 : half_scale(largest);
  if (thread_index() == 0) args.scales[blockIdx.x] = scale;

  const float inverse = 1 / scale;
  const int quads = args.padded_width / 4;
  for (int quad = thread_index(); quad < quads; quad += thread_count()) {
    float values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int place = 4 * quad + i;
      values[i] = 0;
      if (place < width)
        values[i] = row[args.order == nullptr ? place : args.order[place]] * inverse;
    }
    if (args.is_fp8 != 0) {
      own_row(static_cast<uint32_t*>(args.staged), quads)[quad] =
          to_fp8(values[0]) | to_fp8(values[1]) << 8 | to_fp8(values[2]) << 16 |
          to_fp8(values[3]) << 24;
    } else {
      own_row(static_cast<uint2*>(args.staged), quads)[quad] =
          uint2{make_pair(values[0], values[1]), make_pair(values[2], values[3])};
    }
  }
}

/// Columns that a thread loads before it stores any, so that the loads overlap.
constexpr int kColumnsAtOnce = 4;
using Columns = float[kColumnsAtOnce];

__device__ __forceinline__ void evaluate(const Term& term, const int (&columns)[kColumnsAtOnce],
                                         Columns& values) {
  if (term.is_bf16 != 0) {
    const uint16_t* sums = own_row(static_cast<const uint16_t*>(term.sums), term.row_stride);
#pragma unroll
    for (int i = 0; i < kColumnsAtOnce; ++i) {
      values[i] = __uint_as_float(static_cast<uint32_t>(sums[columns[i]]) << 16);
    }
  } else {
    const float* sums = own_row(static_cast<const float*>(term.sums), term.row_stride);
#pragma unroll
    for (float& value : values) value = 0;
    for (int split = 0; split < term.splits; ++split, sums += term.split_stride) {
#pragma unroll
      for (int i = 0; i < kColumnsAtOnce; ++i) values[i] += sums[columns[i]];
    }
  }
#pragma unroll
  for (int i = 0; i < kColumnsAtOnce; ++i) {
    if (term.output_scales != nullptr) {
      values[i] = values[i] * term.output_scales[columns[i]] * term.input_scales[blockIdx.x];
    }
    if (term.bias != nullptr) values[i] += term.bias[columns[i]];
  }
}

__device__ __forceinline__ float activate(Nonlinearity kind, float x) {
  if (kind == Nonlinearity::none) return x;
  // (1 + tanh(y)) / 2 is the sigmoid of 2y.
  return x * sigmoid(kind == Nonlinearity::silu ? x : 1.59576912F * (x + 0.044715F * x * x * x));
}

__device__ __forceinline__ void finish_row(const FinishedOutput& output) {
  float* row = own_row(output.values, output.width);
  const int span = kColumnsAtOnce * thread_count();
  for (int first = static_cast<int>(blockIdx.y) * span + thread_index(); first < output.width;
       first += static_cast<int>(gridDim.y) * span) {
    int columns[kColumnsAtOnce];
#pragma unroll
    for (int i = 0; i < kColumnsAtOnce; ++i) {
      const int column = first + i * thread_count();
      columns[i] = column < output.width ? column : first;
    }
    Columns values;
    Columns factors = {1, 1, 1, 1};
    evaluate(output.term, columns, values);
    if (output.factor.sums != nullptr) evaluate(output.factor, columns, factors);
#pragma unroll
    for (int i = 0; i < kColumnsAtOnce; ++i) {
      values[i] = activate(output.nonlinearity, values[i]) * factors[i];
      if (output.accumulate != 0) values[i] += row[columns[i]];
    }
#pragma unroll
    for (int i = 0; i < kColumnsAtOnce; ++i) row[columns[i]] = values[i];
  }
}

__device__ __forceinline__ float weight_at(const MatrixView& matrix, size_t output, int input) {
  const uint8_t* codes = matrix.codes + output * matrix.row_bytes();
  if (matrix.format == WeightFormat::halves) {
    return first_of(reinterpret_cast<const uint16_t*>(codes)[input]) * matrix.scales[output];
  }
  float level = 0;
  if (matrix.format == WeightFormat::nibbles) {
    const uint32_t word = reinterpret_cast<const uint32_t*>(codes)[input / 8];
    level = static_cast<float>(word >> nibble_shift(input) & 15) - matrix.zero;
  } else if (matrix.format == WeightFormat::bytes) {
    level = static_cast<float>(codes[input]) - 128;
  } else {
    level = first_of((codes[input] & 0x80U) << 8 | (codes[input] & 0x7fU) << 7);
  }
  const uint32_t group =
      matrix.groups[output * matrix.row_groups() + (input >> matrix.group_shift)];
  return (level * first_of(group) + first_of(group >> 16)) * matrix.scales[output];
}

__global__ void set_counts(__grid_constant__ Params<CountsArgs> args) {
  if (thread_index() < kMaxCounts) args.target[thread_index()] = args.values[thread_index()];
}

__global__ void __launch_bounds__(kMaxThreads) stage(__grid_constant__ Params<StageArgs> args) {
  if (!is_padding(args.rows)) stage_row(args);
}

__global__ void __launch_bounds__(kMaxThreads) finish(__grid_constant__ Params<FinishArgs> args) {
  if (!is_padding(args.rows)) finish_row(args.outputs[blockIdx.z]);
}

// Until the first reduction, a thread reads only the columns that it has written.
__global__ void __launch_bounds__(kMaxThreads)
    finish_and_stage(__grid_constant__ Params<FinishAndStageArgs> args) {
  if (is_padding(args.stage.rows)) return;
  finish_row(args.output);
  stage_row(args.stage);
}

__global__ void __launch_bounds__(kMaxThreads) add_rows(__grid_constant__ Params<AddArgs> args) {
  if (is_padding(args.rows)) return;
  const NormedRow row(args.input);
  float* output = own_row(args.output, args.input.width);
  for (int i = thread_index(); i < args.input.width; i += thread_count()) {
    output[i] += static_cast<float>(args.factor) * row[i];
  }
}

__global__ void scale_rows(__grid_constant__ Params<ScaleArgs> args) {
  const int i = static_cast<int>(blockIdx.y) * thread_count() + thread_index();
  if (is_padding(args.rows) || i >= args.width) return;
  float& value = own_row(args.values, args.width)[i];
  const float scaled = value * args.factor;
  value = args.softcap == 0 ? scaled : args.softcap * tanhf(scaled / args.softcap);
}

__global__ void __launch_bounds__(kMaxThreads) look_up(__grid_constant__ Params<LookUpArgs> args) {
  if (is_padding(args.rows)) return;
  const RowInfo row = args.batch[blockIdx.x];
  float* output = own_row(args.output, args.width);
  for (int place = thread_index(); place < args.width; place += thread_count()) {
    float& value = output[args.order == nullptr ? place : args.order[place]];
    value = args.adds_positions != 0 ? value + weight_at(args.table, row.position, place)
                                     : weight_at(args.table, row.token, place);
  }
}

__global__ void compute_rotations(__grid_constant__ Params<RotationsArgs> args) {
  if (is_padding(args.rows)) return;
  float* output = own_row(args.output, 2 * args.pairs);
  for (int i = thread_index(); i < args.pairs; i += thread_count()) {
    // The angle is rounded to fp32, as it was in training.
    const float angle = static_cast<float>(args.batch[blockIdx.x].position) * args.frequencies[i];
    output[i] = cosf(angle) * args.magnitude;
    output[args.pairs + i] = sinf(angle) * args.magnitude;
  }
}

__global__ void keep_rows(__grid_constant__ Params<KeepRowsArgs> args) {
  const int column = static_cast<int>(blockIdx.x) * thread_count() + thread_index();
  if (column >= args.width) return;
  for (int row = args.first; row < args.count; ++row) {
    args.values[row * args.width + column] = args.values[args.kept[row] * args.width + column];
  }
}

}  // namespace

Kernel<CountsArgs> counts_kernel() {
  return kernel_of<CountsArgs>(set_counts);
}

Kernel<StageArgs> stage_kernel() {
  return kernel_of<StageArgs>(stage);
}

Kernel<FinishArgs> finish_kernel() {
  return kernel_of<FinishArgs>(finish);
}

Kernel<FinishAndStageArgs> finish_and_stage_kernel() {
  return kernel_of<FinishAndStageArgs>(finish_and_stage);
}

Kernel<AddArgs> add_kernel() {
  return kernel_of<AddArgs>(add_rows);
}

Kernel<ScaleArgs> scale_kernel() {
  return kernel_of<ScaleArgs>(scale_rows);
}

Kernel<LookUpArgs> look_up_kernel() {
  return kernel_of<LookUpArgs>(look_up);
}

Kernel<RotationsArgs> rotations_kernel() {
  return kernel_of<RotationsArgs>(compute_rotations);
}

Kernel<KeepRowsArgs> keep_rows_kernel() {
  return kernel_of<KeepRowsArgs>(keep_rows);
}

}  // namespace tokenmill::cuda
