#pragma once

#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/sampling.h"

namespace tokenmill::cuda {

inline constexpr int kLaneTokens = kRunTokens / kRunLanes;

/// A row of logits, and the summaries of its runs.
struct LogitRuns {
  const float* logits;
  RunSummary* summaries;
  int size;

  /// The block's row, after its edits and its mask.
  __device__ __forceinline__ static LogitRuns to_draw_from(const SampleArgs& args) {
    const Draw& draw = args.draws[blockIdx.x];
    return of(args, draw.edits == 0 && draw.mask < 0 ? args.logits : args.edited, 0);
  }

  __device__ __forceinline__ static LogitRuns to_score_by(const SampleArgs& args) {
    return of(args, args.logits, 1);
  }

  __device__ __forceinline__ float operator[](int token) const {
    const float logit = logits[token];
    return logit > FLT_MAX ? FLT_MAX : logit < -FLT_MAX ? -FLT_MAX : logit;
  }

  __device__ __forceinline__ static int lane_token(int run, int index) {
    return run * kRunTokens + index * kRunLanes + lane_index() % kRunLanes;
  }

  /// This lane's share of a run, with NaN past the row's end.
  __device__ __forceinline__ void load(int run, float (&share)[kLaneTokens]) const {
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      share[i] = lane_token(run, i) < size ? (*this)[lane_token(run, i)] : NAN;
    }
  }

 private:
  __device__ __forceinline__ static LogitRuns of(const SampleArgs& args, const float* rows,
                                                 size_t which) {
    const int size = static_cast<int>(args.vocab_size);
    return {rows + blockIdx.x * args.vocab_size,
            args.summaries + (2 * size_t{blockIdx.x} + which) * runs_of(size), size};
  }
};

/// Where `max` weighs 1, also if the temperature is so low that its inverse is infinite.
__device__ __forceinline__ float weight_of(float logit, float max, float temperature) {
  return logit == max ? 1 : quick_exp2((logit - max) * (kLog2E / temperature));
}

}  // namespace tokenmill::cuda
