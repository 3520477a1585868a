#pragma once

#include "backend/cuda/kernels/kernel.h"
#include "backend/draw.h"

namespace tokenmill::cuda {

/// A token that lies further below the best is no favourite.
inline constexpr float kFavouritesReach = 10;

/// Any more would leave too few registers for the race in double precision.
inline constexpr int kMaxSamplingThreads = 768;

inline constexpr int kRadixBins = 256;
inline constexpr int kSamplingSharedBytes = kReductionBytes + 4 * (kRadixBins + 1);

BEGIN_ARGUMENTS
/// A block for each row.
struct SampleArgs {
  const float* logits;
  float* edited;  ///< As large as the logits.
  const Draw* draws;
  const LogitEdit* edits;
  const uint32_t* masks;
  Drawn* results;  ///< In the host's memory.
  int64_t vocab_size;
};
END_ARGUMENTS

Kernel<SampleArgs> sample_kernel();

}  // namespace tokenmill::cuda
