#include "backend/cuda/kernels/logit_row.cuh"

// The same race as on the host (engine/sampler.h).
namespace tokenmill::cuda {
namespace {

__device__ __forceinline__ int choose_token(const LogitRow& row, const Draw& draw) {
  const float temperature = draw.temperature;
  if (temperature == 0) return row.best();
  float floor = row.raised(row.max() - draw.reach, temperature);
  if (draw.top_k > 0) floor = row.logit_of_rank(draw.top_k, floor);
  float nucleus = 0;
  if (draw.top_p < 1) {
    const bool keeps_all = floor <= row.raised(-FLT_MAX, temperature);
    nucleus = draw.top_p * (keeps_all ? row.weigh_all(temperature) : row.weigh(temperature, floor));
  }
  while (true) {
    const int token = row.draw(temperature, floor, Delays(draw.noise_key));
    if (draw.top_p >= 1 || !(row[token] < row.max())) return token;
    floor = nextafterf(row[token], INFINITY);
    if (row.weigh(temperature, floor) < nucleus) return token;
  }
}

__device__ __forceinline__ void score_token(const LogitRow& row, int token, int alternatives,
                                            Drawn& result) {
  const float log_total = logf(row.weigh_all(1));
  const auto logprob_of = [&](float logit) { return logit - row.max() - log_total; };
  const int above = row.count_above(row[token]);
  if (thread_index() == 0) {
    result.logprob = logprob_of(row[token]);
    result.rank = 1 + above;
  }
  if (alternatives > 0) row.list(alternatives, -FLT_MAX, result.top, logprob_of);
}

__global__ void __launch_bounds__(kMaxSamplingThreads, 1)
    sample(__grid_constant__ Params<SampleArgs> args) {
  const Draw& draw = args.draws[blockIdx.x];
  Drawn& result = args.results[blockIdx.x];
  int token = draw.given;
  if (token < 0) {
    const LogitRow row(LogitRuns::to_draw_from(args));
    if (draw.favourites > 0) {
      const float floor = row.raised(row.max() - kFavouritesReach, 1);
      const float total = row.weigh(1, floor);
      row.list(draw.favourites, floor, result.favourites,
               [&](float logit) { return expf(logit - row.max()) / total; });
    }
    token = choose_token(row, draw);
  }
  if (thread_index() == 0) {
    result.token = token;
    args.tokens[blockIdx.x] = token;
  }
  if (draw.logprobs < 0) return;
  score_token(LogitRow(LogitRuns::to_score_by(args)), token, draw.logprobs, result);
}

__global__ void feed(__grid_constant__ Params<FeedArgs> args) {
  const int row = static_cast<int>(blockIdx.x) * thread_count() + thread_index();
  if (row >= args.padded_rows) return;
  TokenId& token = args.batch[row].token;
  if (token <= kFirstDrawnToken) token = args.tokens[kFirstDrawnToken - token];
}

}  // namespace

Kernel<SampleArgs> sample_kernel() {
  return kernel_of<SampleArgs>(sample);
}

Kernel<FeedArgs> feed_kernel() {
  return kernel_of<FeedArgs>(feed);
}

}  // namespace tokenmill::cuda
