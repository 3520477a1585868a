#include "engine/speech/token_chooser.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/sampler.h"

namespace tokenmill {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();

void forbid_tokens(std::span<float> logits, TokenId first, TokenId end) {
  end = std::min(end, static_cast<TokenId>(logits.size()));
  if (first < end) std::fill(logits.begin() + first, logits.begin() + end, kForbidden);
}

}  // namespace

TokenLogprob TokenChooser::choose(std::span<float> logits, const Context& context) {
  for (const TokenId token : tokens_.suppressed) logits[token] = kForbidden;
  if (context.output.empty()) {
    for (const TokenId token : tokens_.suppressed_at_first) logits[token] = kForbidden;
  }
  if (context.timestamps) order_timestamps(logits, context.output);
  distribution_.load(logits);
  if (context.timestamps && timestamps_outweigh_text(logits)) {
    forbid_tokens(logits, 0, tokens_.first_timestamp);
    distribution_.load(logits);
  }
  const TokenId token = is_greedy({.temperature = context.temperature})
                            ? distribution_.best()
                            : distribution_.draw(context.temperature, kForbidden, context.noise);
  return {token, logprob(token)};
}

/// A segment is a timestamp, text and a later timestamp. The next starts no earlier.
void TokenChooser::order_timestamps(std::span<float> logits,
                                    std::span<const TokenId> output) const {
  const TokenId first = tokens_.first_timestamp;
  logits[tokens_.no_timestamps] = kForbidden;
  if (output.empty()) {
    forbid_tokens(logits, 0, first);
    if (tokens_.max_initial_timestamp) {
      forbid_tokens(logits, first + *tokens_.max_initial_timestamp + 1, tokens_.vocab_size);
    }
    return;
  }
  const auto is_timestamp = [&](TokenId token) { return tokens_.is_timestamp(token); };
  const auto latest = std::find_if(output.rbegin(), output.rend(), is_timestamp);
  if (latest == output.rend()) return;
  if (latest != output.rbegin()) {
    forbid_tokens(logits, first, *latest + 1);
  } else if (output.size() == 1 || is_timestamp(latest[1])) {
    forbid_tokens(logits, first, tokens_.vocab_size);
  } else {
    forbid_tokens(logits, 0, tokens_.end);
    forbid_tokens(logits, first, *latest);
  }
}

/// Whether all timestamps together are likelier than any other token.
bool TokenChooser::timestamps_outweigh_text(std::span<const float> logits) const {
  if (tokens_.is_timestamp(distribution_.best())) return true;
  double weight = 0;
  for (const float logit : logits.subspan(tokens_.first_timestamp)) {
    weight += std::exp(logit - distribution_.max());
  }
  return weight > 1;
}

float TokenChooser::logprob(TokenId token) const {
  return finite_logprob(distribution_.logit(token) - distribution_.max() -
                        std::log(distribution_.weigh(1, kForbidden)));
}

float TokenChooser::no_speech_probability(std::span<const float> logits) {
  distribution_.load(logits);
  return std::exp(logprob(tokens_.no_speech));
}

TokenId TokenChooser::language(std::span<const float> logits) const {
  const auto languages = logits.subspan(tokens_.first_language(), tokens_.languages.size());
  return tokens_.first_language() +
         static_cast<TokenId>(std::ranges::max_element(languages) - languages.begin());
}

}  // namespace tokenmill
