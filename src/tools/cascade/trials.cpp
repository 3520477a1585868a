#include "tools/cascade/trials.h"

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress_meter.h"
#include "service/cascade_rule.h"
#include "service/prompts.h"
#include "text/vocabulary_difference.h"

namespace tokenmill {
namespace {

/// What a client would send: a chat, or plain text for models that have no template.
CompletionRequest trial_request(const LoadPrompt& prompt, bool templates) {
  if (!prompt.messages.empty()) {
    const Json variables = {{"messages", parse_json(prompt.messages, "messages")}};
    return {.chat = ChatInput{std::make_shared<const Json>(variables)}};
  }
  if (!templates) return {.prompts = {prompt.text}};
  return {.chat = ChatInput::of({{"user", prompt.text}})};
}

Request greedy_request(Runtime& runtime, const CompletionRequest& request, int max_tokens) {
  const CompletionParams params = params_for(request, {.temperature = 0, .max_tokens = max_tokens});
  EncodedPrompt prompt = std::move(encode_prompts(runtime, request, params, {}).front());
  return {std::move(prompt.tokens), std::move(prompt.sampling)};
}

std::optional<Request> small_request(Runtime& small, const CompletionRequest& request,
                                     int max_tokens, const Request& in_large) {
  try {
    Request in_small = greedy_request(small, request, max_tokens);
    in_small.sampling.logprobs = 1;
    if (small_model_has_room(*in_small.sampling.max_tokens, *in_large.sampling.max_tokens)) {
      return in_small;
    }
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Everything that the request yields, in one update.
GenerationUpdate run_to_end(Runtime& runtime, Request request) {
  const std::unique_ptr<Generation> generation = runtime.engine().submit(std::move(request));
  GenerationUpdate all;
  while (!all.finish) {
    GenerationUpdate update = generation->wait();
    if (update.finish == FinishReason::error) fail("generation failed: {}", update.error);
    if (!update.prompt_scores.empty()) all.prompt_scores = std::move(update.prompt_scores);
    all.tokens.insert(all.tokens.end(), update.tokens.begin(), update.tokens.end());
    all.finish = update.finish;
  }
  return all;
}

TimedAnswer timed_answer(Runtime& runtime, Request request) {
  const Instant start = steady_now();
  TimedAnswer answer{run_to_end(runtime, std::move(request)).tokens};
  for (const ScoredToken& token : answer.tokens) {
    answer.seconds.push_back(seconds_between(start, token.time));
  }
  return answer;
}

std::vector<TokenId> ids_of(const TimedAnswer& answer) {
  std::vector<TokenId> ids(answer.tokens.size());
  std::ranges::transform(answer.tokens, ids.begin(), &ScoredToken::token);
  return ids;
}

/// The share of `answer`, as far as the context reaches, that the model ranks first.
double share_ranked_first(Runtime& runtime, Request request, std::vector<TokenId> answer) {
  const size_t room = runtime.engine().max_model_len() - request.prompt.size();
  answer.resize(std::min(answer.size(), room));
  if (answer.empty()) return 0;
  request.prompt.insert(request.prompt.end(), answer.begin(), answer.end());
  request.sampling.max_tokens = 0;
  request.sampling.prompt_logprobs = 0;
  const std::vector<ScoredToken> scores = run_to_end(runtime, std::move(request)).prompt_scores;
  const auto firsts =
      std::ranges::count(std::span(scores).last(answer.size()), 1, &ScoredToken::rank);
  return static_cast<double>(firsts) / answer.size();
}

void compare_answers(CascadeTrial& trial, Runtime& small, Runtime& large, const Request& in_large,
                     bool same_vocabulary) {
  std::vector<TokenId> answer = ids_of(*trial.small);
  const std::string text = small.tokenizer().decode(answer, true);
  trial.same_text = text == large.tokenizer().decode(ids_of(trial.large), true);
  if (!same_vocabulary) {
    answer = large.tokenizer().encode(text, {.add_special = false, .parse_special = false});
  }
  trial.token_agreement = trial.same_text ? 1 : share_ranked_first(large, in_large, answer);
}

}  // namespace

std::vector<CascadeTrial> run_cascade_trials(Runtime& small, Runtime& large,
                                             std::span<const LoadPrompt> prompts, int max_tokens) {
  const bool templates = large.chat_template() != nullptr;
  const bool same_vocabulary =
      small.model().config().vocab_size <= large.model().config().vocab_size &&
      !first_differing_token(small.tokenizer(), large.tokenizer());
  std::vector<CascadeTrial> trials;
  ProgressMeter progress;
  for (size_t index = 0; index < prompts.size(); ++index) {
    progress.update(static_cast<double>(index) / prompts.size(),
                    fmt::format("{} of {} prompts", index, prompts.size()));
    const CompletionRequest request = trial_request(prompts[index], templates);
    Request in_large;
    try {
      in_large = greedy_request(large, request, max_tokens);
    } catch (const Error& error) {
      log_warning("skipping prompt {}: {}", index + 1, error.what());
      continue;
    }
    CascadeTrial& trial = trials.emplace_back();
    trial.large = timed_answer(large, in_large);
    if (auto in_small = small_request(small, request, max_tokens, in_large)) {
      trial.small = timed_answer(small, std::move(*in_small));
      compare_answers(trial, small, large, in_large, same_vocabulary);
    }
  }
  if (trials.empty()) fail<UsageError>("the large model refused every prompt");
  return trials;
}

}  // namespace tokenmill
