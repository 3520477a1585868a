#include "api/openai/protocol.h"

#include <charconv>

#include "base/json.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

/// Fields that the chat template reads, or that have no bearing on the answer.
constexpr std::array kPassingFields = {"documents",
                                       "add_generation_prompt",
                                       "chat_template_kwargs",
                                       "continue_final_message",
                                       "messages",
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
  if (count <= kMaxTokensInField) return;
  refuse_field(name, fmt::format("may list at most {} tokens", kMaxTokensInField));
}

void read_sampling(Fields& fields, SamplingOverrides& settings, SamplingParams& sampling) {
  for (const auto& [name, member, value, least, most] : kSamplingRanges) {
    settings.*member = fields.number(name, least, most);
  }
  settings.top_k = fields.integer("top_k", -1);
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

void read_length(Fields& fields, bool chat, CompletionRequest& request) {
  const int least = chat ? 1 : 0;
  const std::optional<int> older = fields.integer("max_tokens", least);
  const std::optional<int> newer = fields.integer("max_completion_tokens", least);
  request.settings.max_tokens = newer ? newer : older;
  if (!chat) request.default_max_tokens = kDefaultCompletionTokens;

  CompletionParams& params = request.params;
  params.truncate_prompt_tokens = fields.integer("truncate_prompt_tokens", -1);
  if (params.truncate_prompt_tokens == 0) refuse_field("truncate_prompt_tokens", "may not be 0");
  const std::string side = fields.text("truncation_side").value_or("left");
  if (side != "left" && side != "right")
    refuse_field("truncation_side", R"(must be "left" or "right")");
  params.truncation_keeps_start = side == "right";
}

void read_chat_fields(Fields& fields, CompletionParams& params) {
  const int alternatives = fields.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  if (fields.flag("logprobs").value_or(false)) {
    params.sampling.logprobs = alternatives;
  } else if (alternatives > 0) {
    refuse_field("top_logprobs", R"(needs "logprobs": true)");
  }
}

void read_text_completion_fields(Fields& fields, CompletionParams& params) {
  assign_if_given(params.add_special_tokens, fields.flag("add_special_tokens"));
  assign_if_given(params.echo, fields.flag("echo"));
  if (const Json* logprobs = fields.find("logprobs"); logprobs != nullptr && *logprobs != false) {
    params.sampling.logprobs = fields.integer("logprobs", 0, kMaxLogprobs);
  }
  if (params.echo) params.sampling.prompt_logprobs = params.sampling.logprobs;
}

ReplyOptions read_reply_options(Fields& fields) {
  ReplyOptions reply;
  assign_if_given(reply.stream, fields.flag("stream"));
  if (const Json* given = fields.find("stream_options")) {
    Fields options(*given, "'stream_options'");
    assign_if_given(reply.include_usage, options.flag("include_usage"));
    assign_if_given(reply.continuous_usage, options.flag("continuous_usage_stats"));
  }
  assign_if_given(reply.tokens_as_ids, fields.flag("return_tokens_as_token_ids"));
  assign_if_given(reply.return_token_ids, fields.flag("return_token_ids"));
  assign_if_given(reply.include_reasoning, fields.flag("include_reasoning"));
  return reply;
}

}  // namespace

ChatInput read_chat(const std::shared_ptr<const Json>& body, Fields& fields) {
  ChatInput chat{body, fields.flag("continue_final_message").value_or(false)};
  for (const std::string_view name : kThinkingSwitches) {
    const std::optional<bool> given = fields.flag(name);
    if (!given) continue;
    if (chat.thinking && chat.thinking != given) refuse_field(name, "contradicts 'think'");
    chat.thinking = given;
    chat.thinking_field = name;
  }
  return chat;
}

ParsedCompletion parse_completion(const std::shared_ptr<const Json>& body, bool chat) {
  Fields fields(*body, "The request");
  refuse_unsupported(fields, chat);
  for (const char* name : kPassingFields) fields.find(name);

  CompletionRequest request{.model = fields.text("model")};
  CompletionParams& params = request.params;
  read_sampling(fields, request.settings, params.sampling);
  read_text_options(fields, params.text);
  read_length(fields, chat, request);
  const ReplyOptions reply = read_reply_options(fields);
  params.reads_token_ids = reply.tokens_as_ids || reply.return_token_ids;
  params.held_whole = !reply.stream;
  assign_if_given(params.n, fields.integer("n", 1, kMaxChoices));
  if (fields.integer("best_of", 0).value_or(0) > params.n) {
    refuse_field("best_of", "is not supported, except when it is no more than n");
  }
  assign_if_given(params.priority, fields.integer("priority", std::numeric_limits<int>::min()));
  assign_if_given(params.cache_salt, fields.text("cache_salt"));
  read_reply_fields(fields, chat, params);
  if (chat) {
    read_chat_fields(fields, params);
    request.chat = read_chat(body, fields);
  } else {
    request.prompts = read_prompts(fields.find("prompt"), params.n);
    read_text_completion_fields(fields, params);
  }
  return {std::move(request), reply, fields.unread()};
}

}  // namespace tokenmill
