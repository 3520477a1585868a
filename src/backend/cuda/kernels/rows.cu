#include "backend/cuda/kernels/rows.h"

#include "backend/cuda/kernels/fp8.h"
#include "backend/cuda/kernels/terms.cuh"

namespace tokenmill::cuda {
namespace {

__device__ __forceinline__ bool is_padding(const int32_t* rows) {
  return static_cast<int>(blockIdx.x) >= *rows;
}

template <typename T>
__device__ __forceinline__ T* own_row(T* rows, size_t width) {
  return rows + blockIdx.x * width;
}

/// Visits the first column of each quad that a thread's index selects.
template <typename Visit>
__device__ __forceinline__ void for_own_quads(int width, const Visit& visit) {
#pragma unroll 2
  for (int first = 4 * thread_index(); first < width; first += 4 * thread_count()) visit(first);
}

/// A row, normalised. Making it reads only the thread's own quads.
class NormedRow {
 public:
  __device__ __forceinline__ NormedRow(const NormedRows& rows, const float* values)
      : rows_(rows), values_(values) {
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

  /// Zeros past the row's end.
  __device__ __forceinline__ Quad quad(int first) const {
    Quad values = load_quad(values_, first, rows_.width);
    if (rows_.weight == nullptr) return values;
    const Quad weight = load_quad(rows_.weight, first, rows_.width);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = (values[i] - mean_) * factor_ * weight[i];
    if (rows_.bias == nullptr) return values;
    const Quad bias = load_quad(rows_.bias, first, rows_.width);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] += bias[i];
    return values;
  }

  /// The same, of the row in another order.
  __device__ __forceinline__ Quad quad(int first, const int32_t* order) const {
    if (order == nullptr) return quad(first);
    Quad values;
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = first + i < rows_.width ? (*this)[order[first + i]] : 0;
    return values;
  }

 private:
  template <typename Map>
  __device__ __forceinline__ float average(const Map& map) const {
    float sum = 0;
    for_own_quads(rows_.width, [&](int first) {
      const Quad values = load_quad(values_, first, rows_.width);
#pragma unroll
      for (int i = 0; i < 4; ++i) sum += first + i < rows_.width ? map(values[i]) : 0;
    });
    return reduce_block(sum, Sum()) / static_cast<float>(rows_.width);
  }

  const NormedRows& rows_;
  const float* values_;
  float mean_ = 0;
  float factor_ = 1;
};

__device__ __forceinline__ float fp8_scale(float largest) {
  return fmaxf(largest, 1e-20F) / kMaxFp8;
}

/// The largest of `floor` and the magnitudes that are not NaN.
__device__ __forceinline__ float largest_of(const Quad& values, float floor) {
#pragma unroll
  for (int i = 0; i < 4; ++i) floor = fmaxf(floor, fabsf(values[i]));
  return floor;
}

__device__ __forceinline__ void divide(Quad& values, float scale) {
  const float inverse = 1 / scale;
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] *= inverse;
}

__device__ __forceinline__ void stage_row(const StageArgs& args, const float* source) {
  const NormedRow row(args.input, source);
  float largest = 0;
  for_own_quads(args.input.width,
                [&](int first) { largest = largest_of(row.quad(first), largest); });
  largest = reduce_block(largest, Greatest());
  const float scale = args.is_fp8 != 0 ? fp8_scale(largest) : half_scale(largest);
  if (thread_index() == 0) args.scales[blockIdx.x] = scale;

  const int quads = args.padded_width / 4;
  for (int quad = thread_index(); quad < quads; quad += thread_count()) {
    Quad values = row.quad(4 * quad, args.order);
    divide(values, scale);
    if (args.step_scales != nullptr) {
      static_assert(kInputStep == 4 * kWarp, "a warp holds one step");
      const float step_scale = fp8_scale(reduce_lanes(largest_of(values, 0), Greatest()));
      if (lane_index() == 0) args.step_scales[quad / kWarp * gridDim.x + blockIdx.x] = step_scale;
      divide(values, step_scale);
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

__device__ __forceinline__ float activate(Activation kind, float x, float factor) {
  switch (kind) {
    case Activation::none:
      break;
    case Activation::silu:
      return x * sigmoid(x) * factor;
    case Activation::gelu_tanh:
      // (1 + tanh(y)) / 2 is the sigmoid of 2y.
      return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x)) * factor;
    case Activation::sigmoid:
      return sigmoid(x) * factor;
    case Activation::relu_squared:
      return (x > 0 ? x * x : 0) * factor;
    case Activation::clamped_swiglu:
      x = least(x, kSwigluLimit);
      return x * sigmoid(kSwigluAlpha * x) *
             (greatest(least(factor, kSwigluLimit), -kSwigluLimit) + 1);
    case Activation::gelu:
      return x / 2 * erfcf(x * -0.707106781F) * factor;
  }
  return x * factor;
}

/// With one part of a row, a thread writes its own quads.
__device__ __forceinline__ void finish_row(const FinishedOutput& output, float* row) {
  const int width = output.width;
  const int span = 4 * thread_count();
  for (int first = static_cast<int>(blockIdx.y) * span + 4 * thread_index(); first < width;
       first += static_cast<int>(gridDim.y) * span) {
    const Quad before = output.accumulate != 0 ? load_quad(row, first, width) : Quad{};
    Quad values = term_quad(output.term, blockIdx.x, first, width);
    const Quad factors = output.factor.sums != nullptr
                             ? term_quad(output.factor, blockIdx.x, first, width)
                             : Quad{{1, 1, 1, 1}};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] = activate(output.activation, values[i], factors[i]) + before[i];
    }
    store_quad(row, first, width, values);
  }
}

__device__ __forceinline__ float weight_at(const MatrixView& matrix, size_t output, int input) {
  const uint8_t* codes = matrix.codes + output * matrix.row_bytes();
  if (matrix.format == WeightFormat::halves) {
    return first_of(reinterpret_cast<const uint16_t*>(codes)[input]) * matrix.scales[output];
  }
  float level = 0;
  if (bits_of(matrix.format) == 4) {
    const uint32_t word = reinterpret_cast<const uint32_t*>(codes)[input / 8];
    const uint32_t code = word >> nibble_shift(input) & 15;
    level = matrix.format == WeightFormat::fp4 ? first_of(fp4_levels(code))
                                               : static_cast<float>(code) - matrix.zero;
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
  if (!is_padding(args.rows)) stage_row(args, own_row(args.input.values, args.input.width));
}

__global__ void __launch_bounds__(kMaxThreads) finish(__grid_constant__ Params<FinishArgs> args) {
  const FinishedOutput& output = args.outputs[blockIdx.z];
  if (!is_padding(args.rows)) finish_row(output, own_row(output.values, output.width));
}

// Until the first reduction, a thread reads only the columns that it has written.
__global__ void __launch_bounds__(kMaxThreads)
    finish_and_stage(__grid_constant__ Params<FinishAndStageArgs> args) {
  if (is_padding(args.stage.rows)) return;
  float* row = args.is_transient != 0 ? reinterpret_cast<float*>(shared_memory() + kReductionBytes)
                                      : own_row(args.output.values, args.output.width);
  finish_row(args.output, row);
  stage_row(args.stage, row);
}

__global__ void __launch_bounds__(kMaxThreads) add_rows(__grid_constant__ Params<AddArgs> args) {
  if (is_padding(args.rows)) return;
  const NormedRow row(args.input, own_row(args.input.values, args.input.width));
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
