#include "backend/cuda/gemm.h"

#include <bit>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill::cuda {
namespace {

#ifdef TOKENMILL_WITHOUT_CUTLASS
constexpr bool kHasCutlass = false;
#else
constexpr bool kHasCutlass = true;
#endif

}  // namespace

std::optional<GemmType> gemm_type(const Gpu& gpu, const Matrix& matrix) {
  // No later GPU has these instructions.
  if (!kHasCutlass || gpu.capability() != 90) return std::nullopt;
  if (matrix.view.format == WeightFormat::halves) return GemmType::halves;
  if (matrix.block_scales != nullptr) return GemmType::fp8_blocks;
  if (matrix.view.format == WeightFormat::fp8 && matrix.view.group_shift == kWholeRowShift) {
    return GemmType::fp8;
  }
  return std::nullopt;
}

// Large tiles must fill half of the multiprocessors, unless small ones would read the weights again
// for every 16 rows.
bool takes_large_gemm_tile(GemmType type, const MatrixView& matrix, int rows) {
  const GemmTile tile = gemm_tile(type, true);
  const int tiles = ceil_div(matrix.outputs, tile.outputs) * ceil_div(rows, tile.rows);
  return rows > tile.rows / 2 && (tiles >= 64 || type == GemmType::fp8_blocks);
}

// A weight in fp16 is at most 2^15 and an input 2^14. Two FP8 values give under 65504 * 4.
float gemm_sum_unit(GemmType type, int inputs) {
  const auto terms = static_cast<float>(std::bit_ceil<unsigned>(inputs));
  if (type == GemmType::halves) return 0x1p14F * terms;
  return 4 * terms * (type == GemmType::fp8_blocks ? kMaxBlockScale : 1);
}

void start_gemm(const GemmArgs& args, cudaStream_t stream) {
  const char* problem = "this build has no CUTLASS";
  if constexpr (kHasCutlass) problem = try_gemm(args, stream);
  if (problem == nullptr) return;
  fail("CUDA failed while multiplying {} rows by a {} by {} matrix: {}", args.rows, args.outputs,
       args.inputs, problem);
}

}  // namespace tokenmill::cuda
