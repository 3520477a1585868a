#pragma once

#include "backend/cuda/kernels/matrix.h"
#include "backend/op_shapes.h"

// Kernels with a block for each row. A launch is padded, and `rows` says how many are real.
namespace tokenmill::cuda {

/// For a kernel that sums over a row: the order of the sum follows from the width alone.
inline int row_threads(int width) {
  const int threads = (width + 8 * kWarp - 1) / (8 * kWarp) * kWarp;
  return threads < kMaxThreads ? threads : kMaxThreads;
}

inline constexpr int kMaxCounts = 8;
inline constexpr int kMaxFinishedOutputs = 4;

BEGIN_ARGUMENTS
struct CountsArgs {
  int32_t* target;
  int32_t values[kMaxCounts];
};

struct NormedRows {
  const float* values;
  const float* weight;  ///< Null for no norm.
  const float* bias;    ///< Null for RMSNorm.
  int32_t width;
  float epsilon;
};

/// Normalises rows, and rounds each to fp16 or FP8 under a scale of its own.
struct StageArgs {
  NormedRows input;
  const int32_t* order;  ///< The input at each place, or null.
  void* staged;
  float* scales;
  const int32_t* rows;
  int32_t padded_width;
  int32_t is_fp8;
  /// If set, each kInputStep FP8 values have a second scale, of at most 1: [step][padded row].
  float* step_scales;
};

/// A product's result: its splits' sums, added in order, times both scales, plus the bias.
struct Term {
  const void* sums;
  const float* output_scales;  ///< Null if both scales are applied already.
  const float* input_scales;
  const float* bias;
  int32_t row_stride;
  int32_t splits;
  int32_t split_stride;
  float half_unit;  ///< Unless 0, the sums are fp16 in this unit, with one split.
};

struct FinishedOutput {
  Term term;
  Term factor;  ///< Multiplies the result after the activation, if it has sums.
  float* values;
  int32_t width;
  int16_t accumulate;
  Activation activation;
  bool is_read_once;  ///< A product that follows at once is the only reader of `values`.
};

/// The grid is rows, parts of a row, and outputs.
struct FinishArgs {
  FinishedOutput outputs[kMaxFinishedOutputs];
  const int32_t* rows;
};

/// Stages the rows that it finishes.
struct FinishAndStageArgs {
  FinishedOutput output;
  StageArgs stage;
  /// The row then passes through shared memory, after kReductionBytes, and is never stored.
  int64_t is_transient;
};

struct AddArgs {
  NormedRows input;
  float* output;
  const int32_t* rows;
  double factor;
};

/// The grid is rows and parts of a row.
struct ScaleArgs {
  float* values;
  const int32_t* rows;
  int64_t width;
  float factor;
  float softcap;
};

struct LookUpArgs {
  MatrixView table;
  const int32_t* order;
  const RowInfo* batch;
  float* output;
  const int32_t* rows;
  int32_t width;
  int32_t adds_positions;  ///< Otherwise the token's row replaces the output's.
};

struct RotationsArgs {
  const float* frequencies;
  const RowInfo* batch;
  float* output;
  const int32_t* rows;
  int32_t pairs;
  float magnitude;
};

/// A thread for each column, which makes it safe in place.
struct KeepRowsArgs {
  float* values;
  const int32_t* kept;
  int64_t width;
  int32_t first;  ///< The rows before it are where they belong.
  int32_t count;
};
END_ARGUMENTS

Kernel<CountsArgs> counts_kernel();
Kernel<StageArgs> stage_kernel();
Kernel<FinishArgs> finish_kernel();
Kernel<FinishAndStageArgs> finish_and_stage_kernel();
Kernel<AddArgs> add_kernel();
Kernel<ScaleArgs> scale_kernel();
Kernel<LookUpArgs> look_up_kernel();
Kernel<RotationsArgs> rotations_kernel();
Kernel<KeepRowsArgs> keep_rows_kernel();

}  // namespace tokenmill::cuda
