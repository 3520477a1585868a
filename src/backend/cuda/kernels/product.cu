#include "backend/cuda/kernels/product.h"

#include "backend/cuda/kernels/device.cuh"

// Weights are the tensor core's 16 rows and activations its 8 columns, so few rows waste little.
// A dot product's terms may come in any order that both sides agree on. So each of the four lanes
// that share an output takes whole 16-byte pieces of its row, as they lie in memory, and the
// activations to match: nothing is transposed, and CUTLASS can read the same matrix.
namespace tokenmill::cuda {
namespace {

template <WeightFormat kFormat, bool kLarge>
class BlockProduct {
 public:
  __device__ explicit BlockProduct(const ProductArgs& args) : args_(args), matrix_(args.matrix) {}

  __device__ __forceinline__ void run() {
    if (!find_rows()) return;
    const int all_steps = matrix_.inputs / kInputStep;
    const int first = static_cast<int>(blockIdx.z) * args_.split_steps;
    const int end = gridDim.z == 1 ? all_steps : least(all_steps, first + args_.split_steps);
#pragma unroll
    for (int i = 0; i < kStages - 1; ++i) fetch(first + i, end);

    Sums totals = {};
#pragma unroll 1
    for (int step = first; step < end;) {
      Sums sums = {};
#pragma unroll 1
      for (const int split_end = least(end, step + args_.split_steps); step < split_end; ++step) {
        wait_for_copies<kStages - 2>();
        __syncthreads();
        fetch(step + kStages - 1, end);
        multiply(stage(step), sums);
      }
      for_each_sum([&](int m, int n, int i) { totals[m][n][i] += sums[m][n][i]; });
    }
    store(totals);
  }

 private:
  static constexpr int kOutputs = product_tile(kLarge).outputs;
  static constexpr int kRows = product_tile(kLarge).rows;
  static constexpr int kStages = product_tile(kLarge).stages;
  static constexpr int kStageBytes = product_stage_bytes(kFormat, product_tile(kLarge));
  static_assert(kStages * kStageBytes <= kMaxSharedBytes);

  static constexpr int kLines = kOutputs / kWarp;  // The outputs that a lane reads.
  static constexpr int kPieces = bits_of(kFormat) / 4;
  static constexpr int kPieceOctets = 4 / kPieces;  // An octet is eight inputs.
  static constexpr int kStepOctets = kInputStep / 8;
  static constexpr int kRowsPerPass = kProductThreads / kStepOctets;
  static constexpr bool kHasGroups = kFormat != WeightFormat::halves;

  using Sums = float[kLines / 2][kRows / 8][4];

  /// Only the inputs are shared; each thread fetches the weights that it will use.
  struct Stage {
    uint4* inputs;     ///< [row][octet_slot()]
    uint4* pieces;     ///< [line][piece], a block's width apart, as are the next.
    uint32_t* groups;  ///< [line][each 16 of the lane's inputs]
  };

  __device__ __forceinline__ static Stage stage(int step) {
    auto* inputs = reinterpret_cast<uint4*>(shared_memory() + step % kStages * kStageBytes);
    uint4* pieces = inputs + kRows * kStepOctets;
    auto* groups = reinterpret_cast<uint32_t*>(pieces + kLines * kPieces * kProductThreads);
    return {inputs, pieces + thread_index(), groups + thread_index()};
  }

  /// Where the nth octet of a lane lies. Odd rows are staggered, to use the other banks.
  __device__ __forceinline__ static int octet_slot(uint32_t row, uint32_t nth, uint32_t lane) {
    return row * kStepOctets + ((nth * 4 + lane % 4) ^ (row % 2 * 4));
  }

  /// The first input, within a step, of this lane's nth octet.
  __device__ __forceinline__ static int first_input(int nth) {
    return ((nth / kPieceOctets * 4 + lane_index() % 4) * kPieceOctets + nth % kPieceOctets) * 8;
  }

  __device__ __forceinline__ static int output_of(int line) {
    return static_cast<int>(blockIdx.y) * kOutputs + (warp_index() * kLines + line) * 8 +
           lane_index() / 4;
  }

  template <typename Visit>
  __device__ __forceinline__ static void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int n = 0; n < kRows / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 2 * kLines; ++i) visit(i / 4, n, i % 4);
    }
  }

  __device__ __forceinline__ bool find_rows() {
    const int tile = static_cast<int>(blockIdx.x);
    if (args_.experts.matrices == nullptr) {
      first_row_ = tile * kRows;
      rows_ = *args_.count - first_row_;
    } else if (tile < *args_.count) {
      const ExpertTile chosen = args_.experts.tiles[tile];
      matrix_ = args_.experts.matrices[chosen.expert];
      first_row_ = chosen.first;
      rows_ = chosen.rows;
    }
    if (rows_ <= 0) return false;
#pragma unroll
    for (int pass = 0; pass < kRows / kRowsPerPass; ++pass) {
      const int row = pass * kRowsPerPass + thread_index() / kStepOctets;
      const uint32_t source = input_row(target_row(least(row, rows_ - 1)));
      row_starts_[pass] = source * (matrix_.inputs / 8);
    }
    return true;
  }

  __device__ __forceinline__ int target_row(int row) const {
    const ExpertProducts& experts = args_.experts;
    return experts.matrices == nullptr ? first_row_ + row
                                       : experts.sorted_choices[first_row_ + row];
  }

  __device__ __forceinline__ int input_row(int target) const {
    const ExpertProducts& experts = args_.experts;
    return experts.matrices == nullptr ? target
                                       : target / static_cast<int>(experts.choices_per_input);
  }

  __device__ __forceinline__ void fetch(int step, int end) const {
    if (step < end) {
      fetch_weights(step);
      fetch_inputs(step);
    }
    commit_copies();
  }

  // Places are counted in 32 bits, of 16 bytes each, since pointers would take twice the registers.
  __device__ __forceinline__ void fetch_weights(int step) const {
    const Stage target = stage(step);
    const uint32_t row_pieces = matrix_.inputs / kInputStep * kPieces * 4;
    const uint32_t row_groups = ((matrix_.inputs - 1) >> matrix_.group_shift) + 1;
    const uint32_t first_piece = step * kPieces * 4 + lane_index() % 4;
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const uint32_t output = least(output_of(line), matrix_.outputs - 1);
      const uint4* codes =
          reinterpret_cast<const uint4*>(matrix_.codes) + (output * row_pieces + first_piece);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        copy_16_async(target.pieces + (line * kPieces + piece) * kProductThreads, codes + piece * 4,
                      true);
      }
      if constexpr (kHasGroups) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint32_t group = (step * kInputStep + first_input(2 * half)) >> matrix_.group_shift;
          copy_4_async(target.groups + (line * 2 + half) * kProductThreads,
                       matrix_.groups + (output * row_groups + group));
        }
      }
    }
  }

  __device__ __forceinline__ void fetch_inputs(int step) const {
    const int octet = thread_index() % kStepOctets;
    const int piece = octet / kPieceOctets;
    const int nth = piece / 4 * kPieceOctets + octet % kPieceOctets;
    uint4* target = stage(step).inputs + octet_slot(thread_index() / kStepOctets, nth, piece);
    const uint32_t place = step * kStepOctets + octet;
#pragma unroll
    for (int pass = 0; pass < kRows / kRowsPerPass; ++pass) {
      copy_16_async(target + pass * kRowsPerPass * kStepOctets,
                    reinterpret_cast<const uint4*>(args_.inputs) + (row_starts_[pass] + place),
                    true);
    }
  }

  /// Pair `index` of a piece's levels.
  __device__ __forceinline__ uint32_t levels(const uint4& piece, int index) const {
    if constexpr (kFormat == WeightFormat::nibbles) {
      const uint32_t codes = word_of(piece, index / 4) >> (index % 4 * 4) & 0x000f000fU;
      return subtract_pairs(codes | 0x64006400U, 0x64006400U + matrix_.zero * 0x10001U);
    } else if constexpr (kFormat == WeightFormat::fp4) {
      return fp4_levels(word_of(piece, index / 4) >> (index % 4 * 4));
    } else if constexpr (kFormat == WeightFormat::bytes) {
      return pair_from_bytes(word_of(piece, index / 2), index % 2);
    } else if constexpr (kFormat == WeightFormat::fp8) {
      const uint32_t codes =
          __byte_perm(word_of(piece, index / 2), 0, index % 2 == 0 ? 0x1404U : 0x3424U);
      return (codes & 0x80008000U) | (codes & 0x7f007f00U) >> 1;
    } else {
      return word_of(piece, index);
    }
  }

  __device__ __forceinline__ void unpack(const Stage& source, int line, int nth,
                                         uint32_t (&pairs)[4]) const {
    const uint4 piece = source.pieces[(line * kPieces + nth / kPieceOctets) * kProductThreads];
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = levels(piece, nth % kPieceOctets * 4 + i);
    if constexpr (kHasGroups) {
      const uint32_t group = source.groups[(line * 2 + nth / 2) * kProductThreads];
      const uint32_t scale = __byte_perm(group, 0, 0x1010U);
      const uint32_t offset = __byte_perm(group, 0, 0x3232U);
#pragma unroll
      for (uint32_t& pair : pairs) pair = multiply_add_pairs(pair, scale, offset);
    }
  }

  __device__ __forceinline__ void multiply(const Stage& source, Sums& sums) const {
#pragma unroll
    for (int nth = 0; nth < 4; ++nth) {
      uint32_t weights[kLines][4];
#pragma unroll
      for (int line = 0; line < kLines; ++line) unpack(source, line, nth, weights[line]);
      const uint4* octets = source.inputs + octet_slot(lane_index() / 4, nth, lane_index());
#pragma unroll
      for (int n = 0; n < kRows / 8; ++n) {
        if (!kLarge && n * 8 >= rows_) break;
        const uint4 inputs = octets[n * 8 * kStepOctets];
#pragma unroll
        for (int m = 0; m < kLines / 2; ++m) {
          const uint32_t(&upper)[4] = weights[2 * m];
          const uint32_t(&lower)[4] = weights[2 * m + 1];
          mma(sums[m][n], upper[0], lower[0], upper[1], lower[1], inputs.x, inputs.y);
          mma(sums[m][n], upper[2], lower[2], upper[3], lower[3], inputs.z, inputs.w);
        }
      }
    }
  }

  __device__ __forceinline__ void store(const Sums& totals) const {
    float* sums = args_.sums + static_cast<size_t>(blockIdx.z) * args_.split_stride;
    const float* biases = args_.experts.biases;
    if (biases != nullptr) biases += args_.experts.tiles[blockIdx.x].expert * matrix_.outputs;
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int row = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
      if (row >= rows_) continue;
      const int target = target_row(row);
      const bool scaled = args_.experts.matrices != nullptr;
      const float input_scale = scaled ? args_.experts.input_scales[input_row(target)] : 1;
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        const int output = output_of(line);
        if (output >= matrix_.outputs) continue;
        float sum = totals[line / 2][i / 2][line % 2 * 2 + i % 2];
        if (scaled) sum = sum * matrix_.scales[output] * input_scale;
        if (biases != nullptr) sum += biases[output];
        sums[static_cast<size_t>(target) * matrix_.outputs + output] = sum;
      }
    }
  }

  const ProductArgs& args_;
  MatrixView matrix_;
  int first_row_ = 0;
  int rows_ = 0;
  /// Of the inputs that this thread fetches. A row past the end repeats the last.
  uint32_t row_starts_[kRows / kRowsPerPass] = {};
};

template <WeightFormat kFormat, bool kLarge>
__global__ void __launch_bounds__(kProductThreads, 1)
    multiply(__grid_constant__ Params<ProductArgs> args) {
  BlockProduct<kFormat, kLarge>(args).run();
}

template <WeightFormat kFormat>
Kernel<ProductArgs> product_kernel_for(bool large) {
  return kernel_of<ProductArgs>(large ? multiply<kFormat, true> : multiply<kFormat, false>);
}

}  // namespace

Kernel<ProductArgs> product_kernel(WeightFormat format, bool large) {
  if (format == WeightFormat::nibbles) return product_kernel_for<WeightFormat::nibbles>(large);
  if (format == WeightFormat::bytes) return product_kernel_for<WeightFormat::bytes>(large);
  if (format == WeightFormat::fp8) return product_kernel_for<WeightFormat::fp8>(large);
  if (format == WeightFormat::fp4) return product_kernel_for<WeightFormat::fp4>(large);
  return product_kernel_for<WeightFormat::halves>(large);
}

}  // namespace tokenmill::cuda
