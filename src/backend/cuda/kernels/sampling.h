#pragma once

#include "backend/cuda/kernels/kernel.h"
#include "backend/draw.h"

// Sampling is two kernels. The survey reads a row once, with as many blocks as it has runs for.
// Then one block draws, and looks only into the runs that may matter.
namespace tokenmill::cuda {

/// A token that lies further below the best is no favourite.
inline constexpr float kFavouritesReach = 10;

/// Neighbouring tokens whose delays have a common bound, and the lanes that read them together.
inline constexpr int kRunTokens = 64;
inline constexpr int kRunLanes = 8;

inline constexpr int kSurveyThreads = 256;
inline constexpr int kSurveyTokens = kSurveyThreads / kRunLanes * kRunTokens;
inline constexpr int kMaxSamplingThreads = 512;

inline constexpr int kRadixBins = 256;
inline constexpr int kSamplingSharedBytes = kReductionBytes + 4 * (kRadixBins + 1);

HOST_AND_DEVICE constexpr int runs_of(int vocab_size) {
  return (vocab_size + kRunTokens - 1) / kRunTokens;
}

struct alignas(8) RunSummary {
  float max;     ///< Minus infinity if all are NaN.
  float weight;  ///< Of all its tokens at the row's temperature, where the best weighs 1.
};

BEGIN_ARGUMENTS
/// The grid is rows and, for the survey, each kSurveyTokens of a row.
struct SampleArgs {
  const float* logits;
  float* edited;  ///< As large as the logits.
  /// For each row, those of the logits to draw from and then those of the logits to score by.
  RunSummary* summaries;
  const Draw* draws;
  const LogitEdit* edits;
  const uint32_t* masks;
  Drawn* results;   ///< In the host's memory.
  TokenId* tokens;  ///< The same tokens, on the GPU.
  int64_t vocab_size;
};

/// A thread for each row. Those that name a drawn token get it.
struct FeedArgs {
  RowInfo* batch;
  const TokenId* tokens;
  int64_t padded_rows;
};
END_ARGUMENTS

Kernel<SampleArgs> survey_kernel();
Kernel<SampleArgs> sample_kernel();
Kernel<FeedArgs> feed_kernel();

}  // namespace tokenmill::cuda
