// Anthropic's Messages API.
#include "api/anthropic/reply_writer.h"
#include "api/common/ids.h"
#include "api/dialect.h"
#include "api/fields.h"
#include "base/json.h"
#include "service/service.h"

namespace tokenmill {
namespace anthropic {
namespace {

ApiReply answer_message(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  service.address(call, Fields(body, "The request").text("model"));
  ParsedRequest parsed = parse_request(body);
  call.omissions = std::move(parsed.omissions);
  return start_message(service, std::move(parsed.request), parsed.reply,
                       "msg_" + reply_id(call.id, request.body), call);
}

ApiReply answer_count_tokens(Service& service, const ApiRequest& request, Call& call) {
  const size_t tokens = service.count_tokens(parse_request(request.json()).request, call);
  return ApiReply::object([&](JsonWriter& json) { json.field("input_tokens", tokens); });
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/messages", Guard::api, Lane::metered, answer_message},
    {"POST", "/v1/messages/count_tokens", Guard::api, Lane::metered, answer_count_tokens},
});

}  // namespace
}  // namespace anthropic

const Dialect kAnthropicDialect = {
    .routes = anthropic::kRoutes, .write_error = anthropic::write_error, .names_events = true};

}  // namespace tokenmill
