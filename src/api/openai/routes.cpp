// OpenAI's routes, with those that vLLM adds for tokenizers.
#include <fmt/chrono.h>

#include "api/common/images.h"
#include "api/dialect.h"
#include "api/openai/logprobs.h"
#include "api/openai/reply_writer.h"
#include "base/json.h"
#include "service/prompts.h"
#include "service/service.h"

namespace tokenmill {
namespace {

template <bool kChat>
ApiReply answer_completion(Service& service, const ApiRequest& request, Call& call) {
  const auto body = std::make_shared<const Json>(request.json());
  service.address(call, Fields(*body, "The request").text("model"));
  ParsedCompletion parsed = parse_completion(body, kChat);
  if (kChat && request.trusted) {
    parsed.request.chat->tokens = Fields(*body, "The request").tokens("prompt_token_ids");
  }
  discount_images(service, request, parsed.request, call);
  call.omissions = std::move(parsed.omissions);
  return {write_completion(service.submit(std::move(parsed.request), call), parsed.reply, call),
          parsed.reply.stream};
}

/// With the members that OpenAI's, vLLM's and Anthropic's clients read.
void write_model(JsonWriter& json, const ListedModel& model) {
  const ModelVersion* loaded = model.version.get();
  std::time_t time = model.stored ? model.stored->modified : loaded->created;
  if (model.adapter) time = model.adapter->created;
  json.field("id", model.name).field("object", "model").field("created", time);
  json.field("owned_by", "tokenmill");
  if (model.adapter) {
    json.field("root", model.adapter->path).field("parent", model.adapter->base);
  } else {
    json.field("root", loaded != nullptr ? loaded->served.runtime.model : model.name);
  }
  const int context = loaded != nullptr ? loaded->any().max_model_len() : model.stored->context;
  json.field("max_model_len", context).field("max_input_tokens", context);
  json.field("task", task_name(loaded != nullptr ? loaded->task() : model.stored->task));
  if (model.stored) json.flag("loaded", loaded != nullptr);
  json.field("type", "model").field("display_name", model.name).field("lifecycle", "active");
  std::tm created{};
  json.field("created_at", fmt::format("{:%FT%TZ}", *gmtime_r(&time, &created)));
}

ApiReply answer_models(Service& service, const ApiRequest& /*request*/, Call& /*call*/) {
  return ApiReply::object([&](JsonWriter& json) {
    json.field("object", "list").flag("has_more", false).key("data").begin_array();
    for (const ListedModel& model : service.list()) {
      write_model(json.begin_object(), model);
      json.end_object();
    }
    json.end_array();
  });
}

ApiReply answer_model(Service& service, const ApiRequest& request, Call& /*call*/) {
  const ListedModel model = service.describe(request.path_after("/models/"));
  return ApiReply::object([&](JsonWriter& json) { write_model(json, model); });
}

std::shared_ptr<ModelVersion> held_model(Service& service, const ModelRegistry::Name& name,
                                         Call& call) {
  service.hold(call, name);
  return service.find(call, name);
}

ApiReply answer_detokenize(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  Fields fields(body, "The request");
  const auto model = held_model(service, fields.text("model"), call);
  const std::optional<std::vector<TokenId>> tokens = fields.tokens("tokens");
  if (!tokens) refuse_field("tokens", "is required");
  const int size = model->task() == Task::generate ? model->runtime().model().config().vocab_size
                                                   : model->any().tokenizer().size();
  for (const TokenId token : *tokens) {
    if (token < size) continue;
    refuse_field("tokens", fmt::format("has token {}, outside the vocabulary of {}", token, size));
  }
  return ApiReply::object([&](JsonWriter& json) {
    json.field("prompt", decode_for_reply(model->any().tokenizer(), *tokens, 0));
  });
}

ApiReply answer_tokenizer_info(Service& service, const ApiRequest& request, Call& call) {
  const auto model = held_model(service, request.model, call);
  const Tokenizer& tokenizer = model->any().tokenizer();
  const auto spelling = [&](std::optional<TokenId> token) {
    return token ? tokenizer.token_bytes(*token) : std::string_view();
  };
  const ChatTemplate* chat =
      model->task() == Task::generate ? model->runtime().chat_template() : nullptr;
  return ApiReply::object([&](JsonWriter& json) {
    json.key("bos_token").text_or_null(spelling(tokenizer.bos()));
    json.key("eos_token").text_or_null(spelling(tokenizer.eos()));
    json.key("chat_template").text_or_null(chat != nullptr ? chat->source() : "");
    json.field("vocab_size", tokenizer.size());
    json.field("model_max_length", model->any().max_model_len());
  });
}

ApiReply answer_tokenize(Service& service, const ApiRequest& request, Call& call) {
  const auto body = std::make_shared<const Json>(request.json());
  Fields fields(*body, "The request");
  const auto model = held_model(service, fields.text("model"), call);
  const bool spells = fields.flag("return_token_strs").value_or(false);
  const auto write = [model, spells](const std::vector<TokenId>& tokens) {
    return json_object([&](JsonWriter& json) {
      json.field("count", tokens.size());
      json.field("max_model_len", model->any().max_model_len());
      json.key("tokens").array(tokens);
      if (!spells) return;
      json.key("token_strs").begin_array();
      for (const TokenId token : tokens) json.value(spell_token(model->any().tokenizer(), token));
      json.end_array();
    });
  };
  if (fields.find("messages") != nullptr) {
    if (fields.find("chat_template") != nullptr) refuse_field("chat_template", "is not supported");
    ParsedCompletion parsed{{.model = fields.text("model")}};
    read_chat(body, fields, parsed);
    discount_images(service, request, parsed.request, call);
    const auto write_chat = [&service, model, write](const CompletionRequest& whole,
                                                     const Call& same) {
      return write(service.tokenize(*model, whole, same));
    };
    return answer_with_images(service, std::move(parsed.request), call, write_chat);
  }
  const std::optional<std::string> prompt = fields.text("prompt");
  if (!prompt) refuse_field("prompt", "or 'messages' is required");
  return ApiReply::of(write(model->any().tokenizer().encode(
      *prompt, {.add_special = fields.flag("add_special_tokens").value_or(true),
                .limits = request_encode_limits(kMaxReplyEntries, model->any().max_model_len(),
                                                &call.cancelled)})));
}

constexpr auto kOpenAiRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", Guard::api, Lane::metered, answer_completion<true>,
     Body::chat},
    {"POST", "/v1/completions", Guard::api, Lane::metered, answer_completion<false>},
    {"GET", "/v1/models", Guard::api, Lane::worker, answer_models},
    {"GET", "/v1/models/", Guard::api, Lane::worker, answer_model},
    {"POST", "/tokenize", Guard::api, Lane::metered, answer_tokenize, Body::chat},
    {"POST", "/detokenize", Guard::api, Lane::metered, answer_detokenize},
    {"GET", "/tokenizer_info", Guard::api, Lane::worker, answer_tokenizer_info},
});

}  // namespace

const Dialect kOpenAiDialect = {kOpenAiRoutes, write_openai_error, "[DONE]"};

}  // namespace tokenmill
