#include "engine/validation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "engine/images/shared_image.h"
#include "engine/reasoning_budget.h"
#include "text/grammar/grammar.h"

namespace tokenmill {
namespace {

template <typename Value>
void require(bool holds, std::string_view name, std::string_view rule, Value value) {
  if (!holds) fail<UsageError>("{} must be {}, not {}", name, rule, value);
}

/// A NaN is in no range.
template <typename Value>
void require_range(std::string_view name, Value value, Value least, Value most) {
  if (value >= least && value <= most) return;
  fail<UsageError>("{} must be from {} to {}, not {}", name, least, most, value);
}

void require_token(std::string_view name, TokenId token, int vocab_size) {
  if (token >= 0 && token < vocab_size) return;
  fail<UsageError>("{} has the token id {}, but this model's ids are from 0 to {}", name, token,
                   vocab_size - 1);
}

void require_fit(const Request& request, int context) {
  const auto prompt = static_cast<int64_t>(request.prompt.size());
  const SamplingParams& params = request.sampling;
  const int output = params.max_tokens.value_or(std::max(1, params.min_tokens));
  if (prompt + output <= context) return;
  fail<UsageError>(
      "This model's maximum context length is {} tokens. However, you requested {}{} tokens ({} in "
      "the prompt, {} for the output). Shorten the prompt{}.",
      context, params.max_tokens ? "" : "at least ", prompt + output, prompt, output,
      prompt < context ? " or ask for fewer tokens" : "");
}

void require_places(const Request& request) {
  int64_t end = 0;
  for (const auto& [image, runs] : request.images) {
    int64_t rows = 0;
    for (const auto& [first, count] : runs) {
      require(first >= end && count > 0, "an image's place", "after the last one's", first);
      end = int64_t{first} + count;
      rows += count;
    }
    require(rows == image->layout.rows, "an image's tokens", "as many as its rows", rows);
  }
  require(end <= std::ssize(request.prompt), "an image's end", "in the prompt", end);
}

}  // namespace

void validate_sampling(const SamplingParams& params) {
  require(std::isfinite(params.temperature) && params.temperature >= 0, "temperature",
          "a finite number of at least 0", params.temperature);
  require(params.top_k >= -1, "top_k", "at least 1, or 0 or -1 for no limit", params.top_k);
  require(params.top_p > 0 && params.top_p <= 1, "top_p", "above 0 and at most 1", params.top_p);
  require_range("min_p", params.min_p, 0.0F, 1.0F);
  require_range("presence_penalty", params.presence_penalty, -2.0F, 2.0F);
  require_range("frequency_penalty", params.frequency_penalty, -2.0F, 2.0F);
  require(std::isfinite(params.repetition_penalty) && params.repetition_penalty > 0,
          "repetition_penalty", "a finite number above 0", params.repetition_penalty);
  for (const auto& [token, bias] : params.logit_bias) {
    require_range("logit_bias values", bias, -100.0F, 100.0F);
  }
  require(params.min_tokens >= 0, "min_tokens", "at least 0", params.min_tokens);
  if (params.max_tokens) {
    require(*params.max_tokens >= 0, "max_tokens", "at least 0", *params.max_tokens);
    require(params.min_tokens <= *params.max_tokens, "min_tokens", "at most max_tokens",
            params.min_tokens);
  }
  require_range("logprobs", params.logprobs.value_or(0), 0, kMaxLogprobs);
  require_range("prompt_logprobs", params.prompt_logprobs.value_or(0), 0, kMaxLogprobs);
}

void validate_request(const Request& request, int vocab_size, int context) {
  const SamplingParams& params = request.sampling;
  validate_sampling(params);
  if (request.prompt.empty()) fail<UsageError>("prompt must have at least one token");
  require_fit(request, context);
  require_places(request);
  for (const TokenId token : request.prompt) require_token("prompt", token, vocab_size);
  for (const TokenId token : params.stop_token_ids) {
    require_token("stop_token_ids", token, vocab_size);
  }
  for (const auto& [token, bias] : params.logit_bias) {
    require_token("logit_bias", token, vocab_size);
  }
  if (const auto& budget = params.reasoning_budget) {
    if (budget->closing.empty()) fail<UsageError>("this model has no token that ends reasoning");
    for (const TokenId token : budget->closing) require_token("reasoning's end", token, vocab_size);
  }
  if (request.grammar && request.grammar->vocab_size() != vocab_size) {
    fail<UsageError>("the grammar was compiled for another vocabulary");
  }
  // Each entry costs time in every step.
  require(std::cmp_less_equal(params.logit_bias.size(), vocab_size), "logit_bias",
          "no longer than the vocabulary", params.logit_bias.size());
  require(std::cmp_less_equal(params.stop_token_ids.size(), vocab_size), "stop_token_ids",
          "no longer than the vocabulary", params.stop_token_ids.size());
  require_range<size_t>("cache_salt's length in bytes", request.cache_salt.size(), 0,
                        kMaxCacheSaltBytes);
}

}  // namespace tokenmill
