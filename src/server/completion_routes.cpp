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
  try {
    auto answer = start_request(services, call, call.parse_body(), chat);
    call.drop_body();
    return answer;
  } catch (const NeedsPatience&) {
    // A short request can hold a grammar that is slow to compile. Others must not wait for it.
    call.queue = std::exchange(call.patient_queue, nullptr);
    const auto again = [&services, held = call.shared_from_this(), chat] {
      return route_completion(services, *held, chat);
    };
    return deferred_answer(call.queue, again, call.wake);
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
