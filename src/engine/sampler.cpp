#include "engine/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace tokenmill {
namespace {

constexpr float kNoFloor = -std::numeric_limits<float>::infinity();

/// A NaN, unlike the least number, is passed over by every search of a Distribution.
void mask_logits(std::span<float> logits, std::span<const uint32_t> allowed) {
  constexpr float kMasked = std::numeric_limits<float>::quiet_NaN();
  for (size_t first = 0; first < logits.size(); first += 32) {
    const uint32_t word = allowed[first / 32];
    const size_t count = std::min<size_t>(32, logits.size() - first);
    if (word == 0 && count == 32) {
      std::fill_n(&logits[first], 32, kMasked);
      continue;
    }
    for (uint32_t barred = ~word; barred != 0; barred &= barred - 1) {
      const auto bit = static_cast<size_t>(std::countr_zero(barred));
      if (bit < count) logits[first + bit] = kMasked;
    }
  }
}

}  // namespace

Sampler::Sampler(int vocab_size) : distribution_(vocab_size), counts_(vocab_size) {
  adjusted_.reserve(vocab_size);
}

TokenId Sampler::sample(std::span<const float> logits, const SamplingParams& params,
                        const DrawContext& context, Favourites* favourites) {
  distribution_.load(adjust(logits, params, context));
  if (favourites != nullptr) list_favourites(*favourites);
  if (is_greedy(params)) return distribution_.best();

  const float temperature = params.temperature;
  float floor = kNoFloor;
  if (params.min_p > 0) floor = distribution_.max() + temperature * std::log(params.min_p);
  if (params.top_k > 0 && std::cmp_less(params.top_k, logits.size())) {
    floor = std::max(floor, distribution_.largest(params.top_k).back().logprob);
  }
  const DrawNoise noise = context.noise();
  if (params.top_p >= 1) return distribution_.draw(temperature, floor, noise);

  // A token is in the nucleus if those above it weigh less than the nucleus does. If the winner is
  // not, the nucleus lies among those, and they run the same race without it.
  const double nucleus = params.top_p * distribution_.weigh(temperature, floor);
  while (true) {
    const TokenId token = distribution_.draw(temperature, floor, noise);
    floor = std::nextafter(distribution_.logit(token), -kNoFloor);
    if (distribution_.weigh(temperature, floor) < nucleus) return token;
  }
}

void Sampler::list_favourites(Favourites& favourites) {
  // Leaving out the far tail saves most of the work, and a percent or so of the total.
  constexpr float kReach = 10;
  const float max = distribution_.max();
  const auto total = static_cast<float>(distribution_.weigh(1, max - kReach));
  const auto top = distribution_.largest(static_cast<int>(favourites.size()));
  std::sort(top.begin(), top.end(), likelier);
  favourites = {};
  std::transform(top.begin(), top.end(), favourites.begin(), [&](const TokenLogprob& entry) {
    return Guess{entry.token, std::exp(entry.logprob - max) / total};
  });
}

std::span<const float> Sampler::adjust(std::span<const float> logits, const SamplingParams& params,
                                       const DrawContext& context) {
  const bool too_soon_to_stop =
      std::cmp_less(context.tokens.size() - context.prompt_size, params.min_tokens);
  const bool penalised = params.repetition_penalty != 1 || params.presence_penalty != 0 ||
                         params.frequency_penalty != 0;
  const bool masked = !context.allowed.empty();
  if (!too_soon_to_stop && !penalised && !masked && params.logit_bias.empty()) return logits;

  adjusted_.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : params.logit_bias) adjusted_[token] += bias;
  if (penalised) penalise(params, context);
  if (too_soon_to_stop) {
    for (const TokenId token : context.stop_tokens) adjusted_[token] = kNoFloor;
  }
  if (masked) mask_logits(adjusted_, context.allowed);
  return adjusted_;
}

// The repetition penalty counts the prompt too; the other two count the output alone.
void Sampler::penalise(const SamplingParams& params, const DrawContext& context) {
  const auto output = context.tokens.subspan(context.prompt_size);
  const auto seen = params.repetition_penalty != 1 ? context.tokens : output;
  for (const TokenId token : seen) counts_[token] = 1;
  for (const TokenId token : output) ++counts_[token];
  for (const TokenId token : seen) {
    const int in_output = std::exchange(counts_[token], 0) - 1;
    if (in_output < 0) continue;
    float& logit = adjusted_[token];
    logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
    logit -= params.frequency_penalty * static_cast<float>(in_output);
    if (in_output > 0) logit -= params.presence_penalty;
  }
}

void Sampler::score(std::span<const float> logits, ScoredToken& scored) {
  distribution_.load(logits);
  const double log_total = distribution_.max() + std::log(distribution_.weigh(1, kNoFloor));
  const auto logprob_of = [&](float logit) { return finite_logprob(logit - log_total); };
  const float logit = distribution_.logit(scored.token);
  scored.logprob = logprob_of(logit);
  scored.rank = 1 + distribution_.count_above(logit);

  const auto top = distribution_.largest(static_cast<int>(scored.top.size()));
  std::sort(top.begin(), top.end(), likelier);
  scored.top.resize(top.size());
  std::transform(top.begin(), top.end(), scored.top.begin(), [&](const TokenLogprob& entry) {
    return TokenLogprob{entry.token, logprob_of(entry.logprob)};
  });
}

}  // namespace tokenmill
