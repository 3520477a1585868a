#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/accelerator.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/self_check/probe.h"
#include "base/error.h"

namespace tokenmill::cuda {
namespace {

struct ProbedDraw {
  const char* name;
  Draw draw;
  /// Of the three likely tokens, those that it may give.
  int first;
  int count;
};

constexpr float kNoReach = std::numeric_limits<float>::infinity();

constexpr std::array<ProbedDraw, 5> kProbedDraws = {{
    {"greedy", {.reach = kNoReach, .logprobs = 2}, 0, 1},
    {"penalised", {.reach = kNoReach, .edits = 1, .logprobs = 0}, 1, 1},
    {"plain", {.noise_key = 1, .temperature = 1, .reach = kNoReach, .logprobs = 0}, 0, 3},
    {"top-k",
     {.noise_key = 2, .temperature = 50, .reach = kNoReach, .top_k = 2, .logprobs = 0},
     0,
     2},
    {"top-p",
     {.noise_key = 3, .temperature = 1, .reach = kNoReach, .top_p = 0.5F, .logprobs = 0},
     0,
     1},
}};

void check_sampling(int vocab_size, const BackendOptions& options, ThreadPool& pool) {
  constexpr int kRows = kProbedDraws.size();
  const std::array<TokenId, 3> likely = {vocab_size - 1, 0, vocab_size / 2};
  std::vector<float> logits = probe_noise(vocab_size, 1);
  for (size_t i = 0; i < likely.size(); ++i) logits[likely[i]] = 40 - static_cast<float>(i);
  double total = 0;
  for (const float logit : logits) total += std::exp(static_cast<double>(logit));

  const std::unique_ptr<Backend> gpu = make_cuda_backend(options, pool);
  gpu->load_matrices(std::array{probe_matrix({1}, 1)}, std::nullopt);
  gpu->reserve_scratch(kRows);
  Accelerator& device = *gpu->accelerator();
  const BufferId rows = device.allocate_logits(kRows, vocab_size);
  write_rows(*gpu, rows, logits, vocab_size, {0, kRows});
  const Batch batch = batch_of_rows(kRows);
  const auto draw = [&](std::span<const Draw> draws) {
    gpu->begin_step(batch);
    device.queue_draws(rows, {draws, std::array{LogitEdit{.token = likely[0], .bias = -100}}, {}});
    const std::span<const Drawn> results = device.wait_for_draws();
    return std::vector(results.begin(), results.end());
  };
  std::array<Draw, kRows> all;
  std::ranges::transform(kProbedDraws, all.begin(), &ProbedDraw::draw);
  const std::vector<Drawn> together = draw(all);
  for (int row = 0; row < kRows; ++row) {
    const auto& [name, asked, first, count] = kProbedDraws[row];
    const Drawn& drawn = together[row];
    if (std::ranges::count(std::span(likely).subspan(first, count), drawn.token) == 0) {
      fail("a {} draw gave token {}, which it cannot", name, drawn.token);
    }
    const double logprob = logits[drawn.token] - std::log(total);
    if (!(std::abs(drawn.logprob - logprob) < 1e-3)) {
      fail("a {} draw's logprob is {}, and plain code's {:.6}", name, drawn.logprob, logprob);
    }
    const Drawn alone = draw({&asked, 1})[0];
    if (alone.token != drawn.token || alone.logprob != drawn.logprob) {
      fail("a {} draw has other bits alone than among {}", name, kRows);
    }
  }
}

}  // namespace

FastPath sampling_path(int vocab_size) {
  vocab_size = std::max(vocab_size, 4);
  return {fmt::format("sampling from {} tokens", vocab_size),
          std::bind_front(check_sampling, vocab_size)};
}

}  // namespace tokenmill::cuda
