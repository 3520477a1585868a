// OpenAI's Responses API.
#include "api/common/ids.h"
#include "api/common/images.h"
#include "api/dialect.h"
#include "api/openai/reply_writer.h"
#include "api/responses/input.h"
#include "api/responses/reply_writer.h"
#include "base/json_member.h"
#include "service/service.h"

namespace tokenmill {
namespace responses {
namespace {

ApiReply answer_response(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  const auto model = Fields(body, "The request").text("model");
  service.address(call, model);
  ParsedRequest parsed =
      parse_request(body, service.responses, call.tenant, service.takes_images(call, model));
  discount_images(service, request, parsed.request, call);
  parsed.reply.model = call.completion->model;
  call.omissions = std::move(parsed.omissions);
  // A request that is sent twice must not replace what the first stored.
  std::string id = "resp_" + (parsed.reply.store ? random_id() : reply_id(call.id, request.body));
  return start_response(service, std::move(parsed.request), std::move(parsed.reply), std::move(id),
                        call);
}

ApiReply answer_input_tokens(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  const auto model = Fields(body, "The request").text("model");
  service.hold(call, model);
  const bool takes_images = service.takes_images(call, model);
  ParsedRequest parsed = parse_request(body, service.responses, call.tenant, takes_images);
  discount_images(service, request, parsed.request, call);
  const auto write = [&service](const CompletionRequest& whole, const Call& same) {
    return json_object([&](JsonWriter& json) {
      json.field("object", "response.input_tokens");
      json.field("input_tokens", service.count_tokens(whole, same));
    });
  };
  return answer_with_images(service, std::move(parsed.request), call, write);
}

/// A short request can recall a long conversation, for which other short ones must not wait.
template <auto kHandler>
ApiReply answer_patiently(Service& service, const ApiRequest& request, Call& call) {
  const Json body = call.patient_queue ? request.json() : Json();
  if (!recalls_items(body)) return kHandler(service, request, call);
  service.hold(call, Fields(body, "The request").text("model"));
  const auto write_failure = std::make_shared<ApiReply::FailureWriter>();
  auto answer = [&service, request, write_failure, held = call.shared_from_this()] {
    ApiReply reply = kHandler(service, request, *held);
    *write_failure = std::move(reply.write_failure);
    return std::move(reply.parts);
  };
  call.queue = std::exchange(call.patient_queue, nullptr);
  return {.parts = std::make_unique<DeferredStream<std::string>>(call.queue, answer, call.wake),
          .streamed = kHandler == answer_response && json_member(body, "stream") == true,
          .write_failure = [write_failure](const ApiError& error, std::vector<std::string>& out) {
            (*write_failure)(error, out);
          }};
}

ApiError not_stored(std::string_view id) {
  constexpr size_t kMaxQuotedBytes = 128;
  return {404, fmt::format("Response with id '{}' not found.", id.substr(0, kMaxQuotedBytes))};
}

ApiReply answer_retrieve(Service& service, const ApiRequest& request, Call& call) {
  const std::string id = request.path_after("/responses/");
  const std::optional<StoredResponse> turn = service.responses.find(call.tenant, id);
  if (!turn) throw not_stored(id);
  return ApiReply::of(response_object(*turn));
}

ApiReply answer_delete(Service& service, const ApiRequest& request, Call& call) {
  const std::string id = request.path_after("/responses/");
  if (!service.responses.remove(call.tenant, id)) throw not_stored(id);
  return ApiReply::object([&](JsonWriter& json) {
    json.field("id", id).field("object", "response").flag("deleted", true);
  });
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/responses", Guard::api, Lane::metered, answer_patiently<answer_response>,
     Body::chat},
    {"POST", "/v1/responses/input_tokens", Guard::api, Lane::metered,
     answer_patiently<answer_input_tokens>, Body::chat},
    {"GET", "/v1/responses/{id}", Guard::api, Lane::worker, answer_retrieve},
    {"DELETE", "/v1/responses/{id}", Guard::api, Lane::worker, answer_delete},
});

}  // namespace
}  // namespace responses

const Dialect kResponsesDialect = {
    .routes = responses::kRoutes, .write_error = write_openai_error, .names_events = true};

}  // namespace tokenmill
