#include "base/json.h"
#include "server/cascade.h"
#include "server/completion.h"
#include "server/routes.h"

namespace tokenmill {
namespace {

std::unique_ptr<Answer> start_request(Services& services, Call& call, const Json& request,
                                      bool chat) {
  const ModelRegistry::Name name = Fields(request, "The request").text("model");
  if (const auto cascade = services.models.find_cascade(name)) {
    return start_cascade(services, call, *cascade, request, chat);
  }
  std::shared_ptr<ModelVersion> model = services.models.find(name);
  call.completion = {.model = model->name()};
  PreparedCompletion prepared(std::move(model), call, request, chat, services.options.generation);
  auto ticket = prepared.admit(services.admission, call);
  return start_completion(call, std::move(prepared), std::move(ticket));
}

std::unique_ptr<Answer> route_completion(Services& services, Call& call, bool chat) {
  services.admission.check_rates(call.key.value_or(0), steady_now());
  Json request = parse_json(call.body, "The request");
  if (!call.log.contents) std::string().swap(call.body);
  try {
    return start_request(services, call, request, chat);
  } catch (const NeedsPatience&) {
    // A short request can hold a grammar that is slow to compile. Others must not wait for it.
    call.queue = call.patient_queue;
    auto again = [&services, held = call.shared_from_this(), request = std::move(request), chat] {
      return start_request(services, *held, request, chat);
    };
    return deferred_answer(*call.queue, std::move(again), call.wake);
  }
}

}  // namespace

std::unique_ptr<Answer> answer_completion(Services& services, Call& call) {
  return route_completion(services, call, false);
}

std::unique_ptr<Answer> answer_chat(Services& services, Call& call) {
  return route_completion(services, call, true);
}

}  // namespace tokenmill
