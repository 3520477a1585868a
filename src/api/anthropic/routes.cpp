// Anthropic's Messages API.
#include "api/anthropic/reply_writer.h"
#include "api/common/ids.h"
#include "api/common/images.h"
#include "api/dialect.h"
#include "api/fields.h"
#include "base/json.h"
#include "service/service.h"

namespace tokenmill {
namespace anthropic {
namespace {

ApiReply answer_message(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  const auto model = Fields(body, "The request").text("model");
  service.address(call, model);
  ParsedRequest parsed = parse_request(body, service.takes_images(call, model));
  discount_images(service, request, parsed.request, call);
  call.omissions = std::move(parsed.omissions);
  return start_message(service, std::move(parsed.request), parsed.reply,
                       "msg_" + reply_id(call.id, request.body), call);
}

ApiReply answer_count_tokens(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  const auto model = Fields(body, "The request").text("model");
  service.hold(call, model);
  const bool takes_images = service.takes_images(call, model);
  ParsedRequest parsed = parse_request(body, takes_images);
  discount_images(service, request, parsed.request, call);
  const auto write = [&service](const CompletionRequest& whole, const Call& same) {
    const size_t tokens = service.count_tokens(whole, same);
    return json_object([&](JsonWriter& json) { json.field("input_tokens", tokens); });
  };
  return answer_with_images(service, std::move(parsed.request), call, write);
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/messages", Guard::api, Lane::metered, answer_message, Body::chat},
    {"POST", "/v1/messages/count_tokens", Guard::api, Lane::metered, answer_count_tokens,
     Body::chat},
});

}  // namespace
}  // namespace anthropic

const Dialect kAnthropicDialect = {
    .routes = anthropic::kRoutes, .write_error = anthropic::write_error, .names_events = true};

}  // namespace tokenmill
