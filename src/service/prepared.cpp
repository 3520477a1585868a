#include "service/prepared.h"

#include "scheduler/image_runs.h"
#include "service/adapters.h"
#include "service/image_loading.h"
#include "service/sha256.h"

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

/// About the most memory that a request holds beside its KV blocks and its reply.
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
    for (const PlacedImage& image : prompt.images) {
      bytes += params.n * image.runs.size() * (sizeof(ImageRun) + sizeof(PromptImage));
    }
    bytes += lists + prompt.echo.size() + prompt.tokens.size() * sizeof(TokenId);
    bytes += params.n * (per_choice + prompt.tokens.size() * per_token);
  }
  return bytes;
}

/// Cached blocks outlive the process, so only a key's secret may stand for it. Hashed, so that no
/// request's salt can spell another key's, and the longest still fits.
std::string salt_of_key(const Sha256& key, std::string_view request_salt) {
  std::string input = "tokenmill cache salt 1";
  const Sha256 salt = sha256(input.append(key.begin(), key.end()).append(request_salt));
  return {salt.begin(), salt.end()};
}

Request request_for(const Call& call, const CompletionParams& params, const EncodedPrompt& prompt,
                    int choice) {
  return {.prompt = prompt.tokens,
          .sampling = prompt.sampling,
          .choice = choice,
          .priority = params.priority,
          .tenant = static_cast<uint64_t>(call.tenant),
          .cache_salt = params.cache_salt,
          .grammar = prompt.grammar,
          .adapter = call.adapter ? call.adapter->weights : nullptr};
}

}  // namespace

PreparedCompletion::PreparedCompletion(std::shared_ptr<ModelVersion> version,
                                       const CompletionRequest& request, const Call& call,
                                       const GenerationOptions& generation)
    : model(std::move(version)),
      model_name(call.adapter ? call.adapter->name : model->name()),
      options(&generation),
      params(params_for(request, model->defaults)),
      prompts(encode_prompts(model->runtime(), request, params, generation, &call.cancelled)) {
  params.reply.owner = {static_cast<uint64_t>(call.tenant), params.cache_salt};
  const bool continues = request.chat && request.chat->continues_final_message;
  const auto grammar =
      model->formats().fit(params, continues, prompts.front().tokens,
                           call.patient_queue ? CompileBudget::brief : CompileBudget::full);
  for (EncodedPrompt& prompt : prompts) {
    prompt.grammar = grammar;
    model->runtime().engine().validate(request_for(call, params, prompt, 0));
    prompt_tokens += std::ssize(prompt.tokens);
  }
  if (params.sampling.prompt_logprobs && params.held_whole) {
    check_reply_size((prompt_tokens - prompts.size()) * params.n *
                     (1 + *params.sampling.prompt_logprobs));
  }
  if (call.key_digest && !generation.keys_share_prefixes) {
    params.cache_salt = salt_of_key(*call.key_digest, params.cache_salt);
  }
}

void PreparedCompletion::note_unenforced(Call& call) const {
  if (const auto& grammar = prompts.front().grammar) {
    const std::vector<std::string>& keywords = grammar->unenforced();
    std::vector<std::string>& noted = call.omissions.unenforced;
    noted.insert(noted.end(), keywords.begin(), keywords.end());
  }
}

Admission::Demand PreparedCompletion::demand(const Call& call) const {
  const size_t bytes =
      request_bytes(params, prompts) + held_image_bytes(model->runtime(), prompts.front().images);
  return {call.tenant, model->name(), choices(), prompt_tokens, bytes, call.deposit};
}

std::unique_ptr<Admission::Ticket> PreparedCompletion::admit(Admission& admission,
                                                             const Call& call) const {
  return admission.admit(demand(call), model->runtime().engine().stats().running, steady_now());
}

Generations PreparedCompletion::submit(Admission& admission, const Call& call) const {
  std::vector<Request> requests;
  for (const EncodedPrompt& prompt : prompts) {
    const std::vector<PromptImage> images =
        load_images(model->runtime(), prompt.images, params.cache_salt, options->media,
                    admission.memory(), call);
    for (int choice = 0; choice < params.n; ++choice) {
      requests.emplace_back(request_for(call, params, prompt, choice)).images = images;
    }
  }
  return model->runtime().engine().submit_all(std::move(requests), call.wake);
}

}  // namespace tokenmill
