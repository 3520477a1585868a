#include "service/request_bytes.h"

#include "engine/generation.h"

namespace tokenmill {
namespace {

/// A queued job, its mailbox, and its part of the reply's state.
constexpr size_t kBytesPerChoice = size_t{6} << 10;
constexpr size_t kBytesPerAllocation = 16;

size_t plan_bytes(const ReplyPlan& plan) {
  size_t bytes = plan.content ? plan.content->text.size() : 0;
  for (const Tool& tool : plan.tools) bytes += sizeof(Tool) + tool.parameters.size();
  return bytes;
}

}  // namespace

size_t request_bytes(const CompletionParams& params, std::span<const EncodedPrompt> prompts) {
  const SamplingParams& sampling = params.sampling;
  const size_t lists = sampling.logit_bias.size() * sizeof(sampling.logit_bias[0]) +
                       2 * sampling.stop_token_ids.size() * sizeof(TokenId);
  size_t per_choice = kBytesPerChoice + lists;
  // Each choice matches with a table of its own.
  for (const std::string& stop : params.text.stop)
    per_choice += (1 + sizeof(uint32_t)) * stop.size();
  size_t per_token = sizeof(TokenId);
  if (sampling.prompt_logprobs) {
    per_token += sizeof(ScoredToken) + kBytesPerAllocation +
                 *sampling.prompt_logprobs * sizeof(TokenLogprob);
  }

  size_t bytes = plan_bytes(params.reply);
  for (const EncodedPrompt& prompt : prompts) {
    bytes += lists + prompt.echo.size() + prompt.tokens.size() * sizeof(TokenId);
    bytes += params.n * (per_choice + prompt.tokens.size() * per_token);
  }
  return bytes;
}

}  // namespace tokenmill
