// Ollama's API.
#include <array>
#include <utility>

#include "api/common/images.h"
#include "api/ollama/downloads.h"
#include "api/ollama/models.h"
#include "api/ollama/protocol.h"
#include "api/ollama/reply_writer.h"
#include "api/pooling/pooled_writer.h"
#include "base/json_member.h"
#include "service/prompts.h"
#include "service/service.h"

namespace tokenmill {
namespace ollama {
namespace {

/// The model that a request names, and how long it is to stay.
struct Target {
  Target(Service& service, Fields& fields, const Call& call)
      : given(read_model_name(fields)),
        name(call.lease ? given : listed_name(service, given)),
        keep_alive(read_keep_alive(fields)) {}

  std::shared_ptr<ModelVersion> hold(Service& service, Call& call) const {
    service.address(call, name);
    if (keep_alive && call.lease) call.lease->keep_alive(*keep_alive);
    if (keep_alive && !call.lease) call.omissions.ignored_fields.emplace_back("keep_alive");
    return service.find(call, name);
  }

  std::string given;
  std::string name;
  std::optional<double> keep_alive;
};

/// A model that the server was started with stays.
ApiReply load_or_unload(Service& service, const Target& target, bool is_chat, Call& call) {
  const bool unloads = target.keep_alive == 0 && service.pool;
  if (unloads) {
    service.pool->expire(target.name);
  } else {
    target.hold(service, call);
  }
  return write_empty_reply({target.given, is_chat}, unloads ? "unload" : "load");
}

/// In Ollama's words, on which apps send the request again without.
void check_capabilities(const Runtime& runtime, const CompletionRequest& request,
                        const std::string& model) {
  const ChatTemplate* chat = runtime.chat_template();
  if (chat == nullptr || !request.chat) return;
  const bool thinks = chat->switches_thinking() || !chat->syntax().reasoning_opener.empty();
  if (request.chat->thinking == true && !thinks) {
    throw ApiError(400, fmt::format(R"("{}" does not support thinking)", model));
  }
  if (!request.params.reply.tools.empty() && !chat->syntax().knows_calls) {
    throw ApiError(400, fmt::format("{} does not support tools", model));
  }
}

ApiReply start_reply(Service& service, const ApiRequest& given, const Target& target,
                     CompletionRequest request, ReplyOptions reply, Call& call) {
  request.model = target.name;
  check_capabilities(service.find(call, target.name)->runtime(), request, target.given);
  discount_images(service, given, request, call);
  reply.model = target.given;
  reply.streamed = !request.params.held_whole;
  return write_reply(service.submit(std::move(request), call), std::move(reply), call);
}

ApiReply answer_chat(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  Fields fields(body, "The request");
  const Target target(service, fields, call);
  if (fields.array("messages").empty()) return load_or_unload(service, target, true, call);
  target.hold(service, call);
  return start_reply(service, request, target, parse_chat(fields, call.omissions),
                     {.is_chat = true}, call);
}

void put_context_first(Service& service, ModelVersion& model, ParsedGeneration& parsed,
                       const Call& call) {
  CompletionRequest& request = parsed.request;
  std::vector<TokenId>& tokens = parsed.context;
  check_token_ids(model.runtime(), tokens, "context");
  const std::vector<TokenId> prompt = service.tokenize(model, request, call);
  const bool starts_alike = !prompt.empty() && prompt[0] == model.runtime().tokenizer().bos() &&
                            model.runtime().tokenizer().encode("").size() == 1;
  tokens.insert(tokens.end(), prompt.begin() + (starts_alike ? 1 : 0), prompt.end());
  request.params.reads_token_ids = true;
  if (request.chat) {
    request.chat->tokens = std::move(tokens);
  } else {
    request.prompts = {std::move(tokens)};
  }
}

ApiReply answer_generate(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  Fields fields(body, "The request");
  const Target target(service, fields, call);
  if (fields.text("prompt").value_or("").empty())
    return load_or_unload(service, target, false, call);
  const std::shared_ptr<ModelVersion> model = target.hold(service, call);
  ParsedGeneration parsed =
      parse_generation(fields, model->runtime().chat_template() != nullptr, call.omissions);
  if (!parsed.context.empty()) put_context_first(service, *model, parsed, call);
  return start_reply(service, request, target, std::move(parsed.request),
                     {.returns_context = parsed.returns_context}, call);
}

template <bool kLegacy>
ApiReply answer_embed(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  Fields fields(body, "The request");
  const Target target(service, fields, call);
  target.hold(service, call);
  EmbeddingRequest embedding = parse_embedding(fields, kLegacy, call.omissions);
  embedding.options.model = target.name;
  auto write = [model = target.given, held = call.shared_from_this()](const Pooled& pooled) {
    return json_object([&](JsonWriter& json) {
      if (kLegacy) return write_floats(json.key("embedding"), pooled.values);
      json.field("model", model).key("embeddings").begin_array();
      for (size_t index = 0; index < pooled.size(); ++index) write_floats(json, pooled.at(index));
      write_durations(json.end_array(), *held);
      json.field("prompt_eval_count", held->completion->usage.prompt);
    });
  };
  if (embedding.inputs.empty()) return ApiReply::of(write({}));
  return {write_pooled(start_embedding(service, embedding, call), call, false, std::move(write))};
}

/// Apps choose their features by the version, so it is that of an Ollama which has no more.
ApiReply answer_version(Service& /*service*/, const ApiRequest& /*request*/, Call& /*call*/) {
  return ApiReply::object([](JsonWriter& json) {
    json.field("version", "0.12.11").field("tokenmill", TOKENMILL_VERSION);
  });
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/api/chat", Guard::api, Lane::metered, answer_chat, Body::chat},
    {"POST", "/api/generate", Guard::api, Lane::metered, answer_generate, Body::chat},
    {"POST", "/api/embed", Guard::api, Lane::metered, answer_embed<false>},
    {"POST", "/api/embeddings", Guard::api, Lane::metered, answer_embed<true>},
    {"GET", "/api/tags", Guard::api, Lane::worker, answer_tags},
    {"GET", "/api/ps", Guard::api, Lane::worker, answer_ps},
    {"POST", "/api/show", Guard::api, Lane::worker, answer_show},
    {"GET", "/api/version", Guard::api, Lane::instant, answer_version},
    {"POST", "/api/pull", Guard::owner, Lane::loader, answer_pull},
    {"DELETE", "/api/delete", Guard::owner, Lane::loader, answer_delete},
});

}  // namespace
}  // namespace ollama

const Dialect kOllamaDialect = {
    .routes = ollama::kRoutes, .write_error = ollama::write_error, .streams_lines = true};

}  // namespace tokenmill
