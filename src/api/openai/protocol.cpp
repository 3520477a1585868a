#include "api/openai/protocol.h"

#include <array>

#include "api/common/constraint_fields.h"
#include "api/common/generation_fields.h"
#include "api/common/reasoning_fields.h"
#include "api/common/unsupported.h"
#include "api/openai/chat_images.h"
#include "api/openai/chat_tools.h"
#include "base/json.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

/// Fields that the chat template reads, or that have no bearing on the answer.
constexpr std::array kPassingFields = {"documents",
                                       "add_generation_prompt",
                                       "chat_template_kwargs",
                                       "continue_final_message",
                                       "include_reasoning",
                                       "messages",
                                       "user"};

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
  read_max_tokens(fields, {"n_predict", "max_tokens", "max_completion_tokens"}, chat ? 1 : 0,
                  request);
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

/// With a suffix, the prompt is the text before a gap.
void read_suffix(Fields& fields, CompletionRequest& request) {
  std::string suffix = fields.text("suffix").value_or("");
  if (suffix.empty()) return;
  auto* prefix = std::get_if<std::string>(&request.prompts.front());
  if (prefix == nullptr || request.prompts.size() > 1) {
    refuse_field("suffix", "needs one prompt, given as text");
  }
  if (request.params.echo) refuse_field("suffix", "cannot be combined with 'echo'");
  request.prompts.front() = InfillInput{std::move(*prefix), std::move(suffix)};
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
  return reply;
}

}  // namespace

void read_chat(const std::shared_ptr<const Json>& body, Fields& fields, ParsedCompletion& parsed) {
  const Toolbox tools = read_chat_tools(fields);
  tools.offer(read_chat_tool_choice(fields), parsed.request.params.reply, parsed.omissions);
  parsed.reply.tools = tools.names();
  parsed.request.chat = {with_custom_tools_as_functions(body, tools),
                         fields.flag("continue_final_message").value_or(false)};
  extract_images(*parsed.request.chat);
  parsed.reply.include_reasoning = read_reasoning_fields(fields, parsed.request);
}

ParsedCompletion parse_completion(const std::shared_ptr<const Json>& body, bool chat) {
  Fields fields(*body, "The request");
  for (const char* name : kPassingFields) fields.find(name);

  ParsedCompletion parsed{read_generation_fields(fields), read_reply_options(fields)};
  CompletionRequest& request = parsed.request;
  CompletionParams& params = request.params;
  read_length(fields, chat, request);
  params.reads_token_ids = parsed.reply.tokens_as_ids || parsed.reply.return_token_ids;
  assign_if_given(params.n, fields.integer("n", 1, kMaxChoices));
  if (fields.integer("best_of", 0).value_or(0) > params.n) {
    refuse_field("best_of", "is not supported, except when it is no more than n");
  }
  if (const Json* format = fields.find("response_format")) {
    read_output_format(*format, "response_format", params);
  }
  if (chat) {
    read_chat_fields(fields, params);
    read_chat(body, fields, parsed);
  } else {
    read_chat_tools(fields).offer(read_chat_tool_choice(fields), params.reply, parsed.omissions);
    if (!params.reply.tools.empty()) refuse_field("tools", "is only for chat completions");
    request.prompts = read_prompts(fields.find("prompt"), params.n);
    read_text_completion_fields(fields, params);
    read_suffix(fields, request);
  }
  refuse_or_ignore_rest(fields, parsed.omissions);
  return parsed;
}

}  // namespace tokenmill
