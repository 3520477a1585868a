#include "base/json.h"
#include "server/prompts.h"
#include "server/routes.h"

namespace tokenmill {
namespace {

/// Answers with the object whose members `write` writes.
template <typename Write>
std::unique_ptr<Answer> object_answer(const Write& write) {
  HttpReply reply;
  JsonWriter json(reply.body);
  write(json.begin_object());
  json.end_object();
  return ready_answer(std::move(reply));
}

void write_model(JsonWriter& json, std::string_view name, ModelVersion& model) {
  json.field("id", name).field("object", "model").field("created", model.created);
  json.field("owned_by", "tokenmill").field("root", model.served.runtime.model);
  json.field("max_model_len", model.runtime.engine().max_model_len());
}

std::vector<TokenId> tokenize_request(const Services& services, Runtime& runtime, const Call& call,
                                      const Json& request, Fields& fields) {
  const EncodeLimits limits =
      request_encode_limits(kMaxReplyEntries, runtime.engine().max_model_len(), &call.cancelled);
  if (fields.find("messages") != nullptr) {
    if (fields.find("chat_template") != nullptr) refuse_field("chat_template", "is not supported");
    return encode_chat(runtime, request, services.options.generation.special_tokens_in_messages,
                       limits);
  }
  const std::optional<std::string> prompt = fields.text("prompt");
  if (!prompt) refuse_field("prompt", "or 'messages' is required");
  const bool add_special = fields.flag("add_special_tokens").value_or(true);
  return runtime.tokenizer().encode(*prompt, {.add_special = add_special, .limits = limits});
}

}  // namespace

std::unique_ptr<Answer> answer_health(Services& /*services*/, Call& /*call*/) {
  return ready_answer({.body = R"({"status":"ok"})"});
}

std::unique_ptr<Answer> answer_ready(Services& services, Call& call) {
  if (!services.loaded) throw ApiError(503, "The models are loading.", {.retry_after = 1});
  return answer_health(services, call);
}

std::unique_ptr<Answer> answer_metrics(Services& services, Call& /*call*/) {
  services.models.report();
  return ready_answer({.content_type = "text/plain; version=0.0.4; charset=utf-8",
                       .body = services.metrics.text()});
}

std::unique_ptr<Answer> answer_version(Services& /*services*/, Call& /*call*/) {
  return object_answer([](JsonWriter& json) { json.field("version", TOKENMILL_VERSION); });
}

std::unique_ptr<Answer> answer_models(Services& services, Call& /*call*/) {
  return object_answer([&](JsonWriter& json) {
    json.field("object", "list").key("data").begin_array();
    for (const ModelRegistry::Versions& versions : services.models.all()) {
      for (const std::string& name : versions.current->served.names) {
        write_model(json.begin_object(), name, *versions.current);
        json.end_object();
      }
    }
    for (const CascadeOptions& cascade : services.options.cascades) {
      write_model(json.begin_object(), cascade.name, *services.models.find(cascade.name));
      json.end_object();
    }
    json.end_array();
  });
}

std::unique_ptr<Answer> answer_model(Services& services, Call& call) {
  const std::string name = call.path.substr(kModelPathPrefix.size());
  const auto model = services.models.find(name);
  return object_answer([&](JsonWriter& json) { write_model(json, name, *model); });
}

std::unique_ptr<Answer> answer_tokenize(Services& services, Call& call) {
  const Json request = call.parse_body();
  Fields fields(request, "The request");
  const auto model = services.models.find(fields.text("model"));
  const std::vector<TokenId> tokens =
      tokenize_request(services, model->runtime, call, request, fields);
  call.drop_body();
  return object_answer([&](JsonWriter& json) {
    json.field("count", tokens.size());
    json.field("max_model_len", model->runtime.engine().max_model_len());
    json.key("tokens").begin_array();
    for (const TokenId token : tokens) json.value(token);
    json.end_array();
    if (!fields.flag("return_token_strs").value_or(false)) return;
    json.key("token_strs").begin_array();
    for (const TokenId token : tokens) json.value(spell_token(model->runtime.tokenizer(), token));
    json.end_array();
  });
}

std::unique_ptr<Answer> answer_detokenize(Services& services, Call& call) {
  const Json request = call.parse_body();
  Fields fields(request, "The request");
  const auto model = services.models.find(fields.text("model"));
  const std::optional<std::vector<TokenId>> tokens = fields.tokens("tokens");
  if (!tokens) refuse_field("tokens", "is required");
  check_token_ids(model->runtime, *tokens, "tokens");
  return object_answer([&](JsonWriter& json) {
    json.field("prompt", decode_for_reply(model->runtime.tokenizer(), *tokens, 0));
  });
}

std::unique_ptr<Answer> answer_tokenizer_info(Services& services, Call& call) {
  const auto model = services.models.find(call.head.query("model"));
  const Tokenizer& tokenizer = model->runtime.tokenizer();
  const auto spelling = [&](std::optional<TokenId> token) {
    return token ? tokenizer.token_bytes(*token) : std::string_view();
  };
  const ChatTemplate* chat = model->runtime.chat_template();
  return object_answer([&](JsonWriter& json) {
    json.key("bos_token").text_or_null(spelling(tokenizer.bos()));
    json.key("eos_token").text_or_null(spelling(tokenizer.eos()));
    json.key("chat_template").text_or_null(chat != nullptr ? chat->source() : "");
    json.field("vocab_size", tokenizer.size());
    json.field("model_max_length", model->runtime.engine().max_model_len());
  });
}

}  // namespace tokenmill
