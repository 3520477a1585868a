#include "backend/cuda/kernels/logit_runs.cuh"

namespace tokenmill::cuda {
namespace {

/// For the block's tokens.
__device__ __forceinline__ void edit_logits(const SampleArgs& args, const Draw& draw) {
  const float* logits = args.logits + blockIdx.x * args.vocab_size;
  float* edited = args.edited + blockIdx.x * args.vocab_size;
  const int first = static_cast<int>(blockIdx.y) * kSurveyTokens;
  const int end = least(first + kSurveyTokens, static_cast<int>(args.vocab_size));
#pragma unroll 4
  for (int token = first + thread_index(); token < end; token += thread_count()) {
    const bool allowed =
        draw.mask < 0 || (args.masks[draw.mask + token / 32] >> token % 32 & 1) != 0;
    edited[token] = allowed ? logits[token] : NAN;
  }
  __syncthreads();
  for (int i = thread_index(); i < draw.edits; i += thread_count()) {
    const LogitEdit& edit = args.edits[draw.first_edit + i];
    if (edit.token < first || edit.token >= end) continue;
    const float logit = edited[edit.token] + edit.bias;
    edited[edit.token] = (logit > 0 ? logit / edit.repetition : logit * edit.repetition) -
                         edit.frequency - edit.presence;
  }
  __syncthreads();
}

/// Weighs nothing at a temperature of 0.
__device__ __forceinline__ void summarise_runs(const LogitRuns& row, float temperature) {
  const int run =
      static_cast<int>(blockIdx.y) * (kSurveyTokens / kRunTokens) + thread_index() / kRunLanes;
  float share[kLaneTokens];
  row.load(run, share);
  RunSummary summary{-INFINITY, 0};
#pragma unroll
  for (const float logit : share) summary.max = fmaxf(summary.max, logit);
  summary.max = reduce_lanes<kRunLanes>(summary.max, Greatest());
  if (temperature != 0) {
#pragma unroll
    for (const float logit : share) {
      if (logit >= -FLT_MAX) summary.weight += weight_of(logit, summary.max, temperature);
    }
    summary.weight = reduce_lanes<kRunLanes>(summary.weight, Sum());
  }
  if (run < runs_of(row.size) && lane_index() % kRunLanes == 0) row.summaries[run] = summary;
}

__global__ void __launch_bounds__(kSurveyThreads)
    survey(__grid_constant__ Params<SampleArgs> args) {
  const Draw& draw = args.draws[blockIdx.x];
  if (draw.given < 0) {
    if (draw.edits > 0 || draw.mask >= 0) edit_logits(args, draw);
    summarise_runs(LogitRuns::to_draw_from(args), draw.top_p < 1 ? draw.temperature : 0);
  }
  if (draw.logprobs >= 0) summarise_runs(LogitRuns::to_score_by(args), 1);
}

}  // namespace

Kernel<SampleArgs> survey_kernel() {
  return kernel_of<SampleArgs>(survey);
}

}  // namespace tokenmill::cuda
