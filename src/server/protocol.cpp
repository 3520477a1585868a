#include "server/protocol.h"

#include <charconv>

#include "base/json.h"
#include "server/api_error.h"
#include "server/reply_fields.h"
#include "server/thinking.h"
#include "server/unsupported.h"

namespace tokenmill {
namespace {

constexpr int kDefaultCompletionTokens = 16;

/// Fields that the chat template reads, or that have no bearing on the answer.
constexpr std::array kPassingFields = {"model",
                                       "messages",
                                       "documents",
                                       "add_generation_prompt",
                                       "continue_final_message",
                                       "chat_template_kwargs",
                                       "user"};

template <typename Target, typename Value>
void assign_if_given(Target& target, std::optional<Value> value) {
  if (value) target = std::move(*value);
}

std::vector<std::pair<TokenId, float>> read_logit_bias(const Json& biases) {
  constexpr std::string_view kComplaint = "must map token ids to numbers from -100 to 100";
  if (!biases.is_object()) refuse_field("logit_bias", kComplaint);
  std::vector<std::pair<TokenId, float>> pairs;
  for (const auto& [key, bias] : biases.get_ref<const Json::object_t&>()) {
    TokenId token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || !bias.is_number() ||
        std::abs(bias.get<double>()) > 100) {
      refuse_field("logit_bias", kComplaint);
    }
    pairs.emplace_back(token, bias.get<float>());
  }
  return pairs;
}

std::optional<uint64_t> read_seed(const Json& seed) {
  if (!seed.is_number_integer()) refuse_field("seed", "must be an integer");
  // -1 asks vLLM and llama.cpp for a random one.
  if (!seed.is_number_unsigned() && seed.get<int64_t>() == -1) return std::nullopt;
  return seed.get<uint64_t>();
}

std::vector<std::string> read_stops(const Json& given) {
  std::vector<std::string> stops;
  const auto add = [&](const Json& stop) {
    if (!stop.is_string()) refuse_field("stop", "must be a string or an array of strings");
    const auto& text = stop.get_ref<const std::string&>();
    if (stops.size() == kMaxStopStrings || text.size() > kMaxStopBytes) {
      refuse_field("stop", fmt::format("may hold at most {} strings of at most {} bytes",
                                       kMaxStopStrings, kMaxStopBytes));
    }
    if (!text.empty()) stops.push_back(text);
  };
  if (given.is_array()) {
    for (const Json& stop : given) add(stop);
  } else {
    add(given);
  }
  return stops;
}

void limit_listed_tokens(std::string_view name, size_t count) {
  if (count <= kMaxListedTokens) return;
  refuse_field(name, fmt::format("may list at most {} tokens", kMaxListedTokens));
}

void read_sampling(Fields& fields, SamplingParams& sampling) {
  assign_if_given(sampling.temperature, fields.number("temperature", 0, 100));
  assign_if_given(sampling.top_k, fields.integer("top_k", -1));
  assign_if_given(sampling.top_p, fields.number("top_p", 0, 1));
  if (sampling.top_p == 0) {  // OpenAI allows it; only the likeliest token is left.
    sampling.top_p = 1;
    sampling.top_k = 1;
  }
  assign_if_given(sampling.min_p, fields.number("min_p", 0, 1));
  assign_if_given(sampling.presence_penalty, fields.number("presence_penalty", -2, 2));
  assign_if_given(sampling.frequency_penalty, fields.number("frequency_penalty", -2, 2));
  assign_if_given(sampling.repetition_penalty, fields.number("repetition_penalty", 0, 100));
  if (const Json* biases = fields.find("logit_bias")) {
    sampling.logit_bias = read_logit_bias(*biases);
  }
  if (const Json* seed = fields.find("seed")) sampling.seed = read_seed(*seed);
  assign_if_given(sampling.min_tokens, fields.integer("min_tokens", 0));
  assign_if_given(sampling.ignore_eos, fields.flag("ignore_eos"));
  assign_if_given(sampling.stop_token_ids, fields.tokens("stop_token_ids"));
  limit_listed_tokens("logit_bias", sampling.logit_bias.size());
  limit_listed_tokens("stop_token_ids", sampling.stop_token_ids.size());
}

void read_text_options(Fields& fields, TextOptions& text) {
  if (const Json* stops = fields.find("stop")) text.stop = read_stops(*stops);
  assign_if_given(text.include_stop_str_in_output, fields.flag("include_stop_str_in_output"));
  assign_if_given(text.skip_special_tokens, fields.flag("skip_special_tokens"));
}

std::vector<PromptInput> read_prompts(const Json* given, int choices) {
  if (given == nullptr) refuse_field("prompt", "is required");
  if (given->is_string()) return {given->get<std::string>()};
  if (!given->is_array() || given->empty()) {
    refuse_field("prompt", "must be a string, an array of token ids, or a list of either");
  }
  if (given->front().is_number()) return {read_token_ids(*given, "prompt")};
  if (given->size() * choices > kMaxSequencesPerRequest) {
    refuse_field("prompt", fmt::format("has too many entries: their count times n may be {}",
                                       kMaxSequencesPerRequest));
  }
  std::vector<PromptInput> prompts;
  for (const Json& prompt : *given) {
    if (prompt.is_string()) {
      prompts.emplace_back(prompt.get<std::string>());
    } else {
      prompts.emplace_back(read_token_ids(prompt, "prompt"));
    }
  }
  return prompts;
}

void read_length(Fields& fields, CompletionParams& params) {
  const int least = params.chat ? 1 : 0;
  const std::optional<int> older = fields.integer("max_tokens", least);
  const std::optional<int> newer = fields.integer("max_completion_tokens", least);
  const std::optional<int> given = newer ? newer : older;
  params.max_tokens_given = given.has_value();
  std::optional<int>& max_tokens = params.sampling.max_tokens;
  if (given) max_tokens = given;
  if (!max_tokens && !params.chat) max_tokens = kDefaultCompletionTokens;
  if (max_tokens && !given) max_tokens = std::max(*max_tokens, params.sampling.min_tokens);

  params.truncate_prompt_tokens = fields.integer("truncate_prompt_tokens", -1);
  if (params.truncate_prompt_tokens == 0) refuse_field("truncate_prompt_tokens", "may not be 0");
  const std::string side = fields.text("truncation_side").value_or("left");
  if (side != "left" && side != "right")
    refuse_field("truncation_side", R"(must be "left" or "right")");
  params.truncation_keeps_start = side == "right";
}

void read_chat_fields(Fields& fields, CompletionParams& params) {
  const Json* messages = fields.find("messages");
  if (messages == nullptr || !messages->is_array() || messages->empty()) {
    refuse_field("messages", "must be an array of at least one message");
  }
  for (const std::string_view name : kThinkingSwitches) fields.flag(name);
  const int alternatives = fields.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  if (fields.flag("logprobs").value_or(false)) {
    params.sampling.logprobs = alternatives;
  } else if (alternatives > 0) {
    refuse_field("top_logprobs", R"(needs "logprobs": true)");
  }
}

void read_text_completion_fields(Fields& fields, CompletionParams& params) {
  params.prompts = read_prompts(fields.find("prompt"), params.n);
  params.text.continues_prompt = true;
  assign_if_given(params.add_special_tokens, fields.flag("add_special_tokens"));
  assign_if_given(params.echo, fields.flag("echo"));
  if (const Json* logprobs = fields.find("logprobs"); logprobs != nullptr && *logprobs != false) {
    params.sampling.logprobs = fields.integer("logprobs", 0, kMaxLogprobs);
  }
  if (params.echo) params.sampling.prompt_logprobs = params.sampling.logprobs;
}

void read_stream_fields(Fields& fields, CompletionParams& params) {
  assign_if_given(params.stream, fields.flag("stream"));
  if (const Json* given = fields.find("stream_options")) {
    Fields options(*given, "'stream_options'");
    assign_if_given(params.include_usage, options.flag("include_usage"));
    assign_if_given(params.continuous_usage, options.flag("continuous_usage_stats"));
  }
}

}  // namespace

CompletionParams read_completion(Fields& fields, bool chat, const SamplingParams& defaults) {
  refuse_unsupported(fields, chat);
  for (const char* name : kPassingFields) fields.find(name);

  CompletionParams params{.chat = chat, .sampling = defaults};
  read_sampling(fields, params.sampling);
  read_text_options(fields, params.text);
  params.text.min_tokens = params.sampling.min_tokens;
  read_length(fields, params);
  read_stream_fields(fields, params);
  assign_if_given(params.n, fields.integer("n", 1, kMaxChoices));
  if (fields.integer("best_of", 0).value_or(0) > params.n) {
    refuse_field("best_of", "is not supported, except when it is no more than n");
  }
  assign_if_given(params.priority, fields.integer("priority", std::numeric_limits<int>::min()));
  assign_if_given(params.cache_salt, fields.text("cache_salt"));
  assign_if_given(params.tokens_as_ids, fields.flag("return_tokens_as_token_ids"));
  assign_if_given(params.return_token_ids, fields.flag("return_token_ids"));
  read_reply_fields(fields, params);
  if (chat) {
    read_chat_fields(fields, params);
  } else {
    read_text_completion_fields(fields, params);
  }
  return params;
}

}  // namespace tokenmill
