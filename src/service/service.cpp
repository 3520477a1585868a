#include "service/service.h"

#include "base/log.h"
#include "base/machine.h"
#include "service/cascade.h"
#include "service/completion.h"

namespace tokenmill {
namespace {

constexpr size_t kLargeRequestBytes = size_t{64} << 10;
/// The most that a request under that size takes once it is parsed.
constexpr size_t kParsedSmallRequestBytes = 24 * kLargeRequestBytes;

}  // namespace

ServiceOptions ServiceOptions::local(ServedModel model, const GenerationOptions& generation) {
  if (model.names.empty()) model.names = {model.runtime.model};
  return {
      .models = {std::move(model)},
      .admission = {.max_queued = std::numeric_limits<int>::max(), .memory_bytes = size_t{1} << 60},
      .generation = generation};
}

Service::Service(ServiceOptions service_options)
    : options(std::move(service_options)),
      admission(options.admission, options.keys),
      open_requests({static_cast<size_t>(options.max_open_requests), options.keys > 1 ? 0.875 : 1},
                    guest() + 1),
      models(options, metrics),
      pool(options.pool ? std::make_unique<ModelPool>(*options.pool, options.generation, metrics)
                        : nullptr),
      adapters(options, models),
      responses(guest()),
      media(options.generation.media, admission.memory()),
      workers_({.tenants = guest() + 1,
                .threads_per_tenant = options.keys > 1 ? 1 : FairQueue::kThreadsPerSize,
                .others_wait = [this](int tenant) { return open_requests.held_by_others(tenant); },
                .cores = std::max(2, default_thread_count()) / 8.0}) {
  for (const CascadeOptions& cascade : options.cascades) {
    for (const char* outcome : kCascadeOutcomeNames)
      metrics.count_cascade(cascade.name, outcome, 0);
  }
}

void Service::load() {
  models.load_all();
  adapters.load_all();
  if (pool) {
    const size_t count = pool->list().size();
    log_info("{} model{} on this machine will load on request; 'tokenmill pull' downloads more",
             count, count == 1 ? "" : "s");
  }
  workers_.start();
  loaded_ = true;
}

void Service::assign_queues(Call& call, size_t input_bytes) {
  const auto workers = [&](TaskSize size) -> Executor {
    return [this, tenant = call.tenant, size](std::function<void()> task) {
      workers_.post(tenant, size, std::move(task));
    };
  };
  const bool small = input_bytes < kLargeRequestBytes;
  call.queue = workers(small ? TaskSize::small : TaskSize::large);
  if (small) call.patient_queue = workers(TaskSize::large);
}

std::vector<ListedModel> Service::list() {
  if (pool) return pool->list();
  std::vector<ListedModel> listed;
  for (const ModelRegistry::Versions& versions : models.all()) {
    for (const std::string& name : versions.current->served.names) {
      listed.push_back({name, versions.current});
    }
  }
  for (const CascadeOptions& cascade : options.cascades) listed.push_back(describe(cascade.name));
  for (const auto& adapter : adapters.all()) {
    listed.push_back(
        {.name = adapter->name, .version = models.find(adapter->base), .adapter = adapter});
  }
  return listed;
}

ListedModel Service::describe(const std::string& model) {
  if (pool) return pool->find(model);
  const auto adapter = adapters.find(model);
  return {
      .name = model, .version = models.find(adapter ? adapter->base : model), .adapter = adapter};
}

void Service::hold(Call& call, const ModelRegistry::Name& model) {
  if (model && !call.adapter) call.adapter = adapters.find(*model);
  if (!pool) return;
  if (!call.lease) {
    if (!model || model->empty()) {
      refuse_field("model", "is required, since this server has many. /v1/models lists them.");
    }
    call.lease = pool->lease(*model, call.wake);
  }
  if (!call.lease->is_settled()) throw ModelPending();
  call.lease->model();
}

void Service::address(Call& call, const ModelRegistry::Name& model) {
  hold(call, model);
  if (const auto cascade = models.find_cascade(model)) {
    call.completion = {.model = cascade->options.name, .cascade = cascade->options.name};
  } else {
    call.completion = {.model = call.adapter ? call.adapter->name : find(call, model)->name()};
  }
}

std::shared_ptr<ModelVersion> Service::find(const Call& call, const ModelRegistry::Name& model) {
  if (call.lease) return call.lease->model();
  return models.find(call.adapter ? call.adapter->base : model);
}

ChatInput Service::with_defaults(const ChatInput& chat) const {
  const auto& defaults = options.generation.chat_template_kwargs;
  return defaults ? chat.with_default_kwargs(*defaults) : chat;
}

StreamPtr<Event> Service::submit(CompletionRequest request, Call& call) {
  address(call, request.model);
  if (must_fetch(request, call)) {
    return media.fetch_then<Event>(std::move(request), call,
                                   std::bind_front(&Service::submit, this));
  }
  // A small file can be slow to decode and resize.
  if (call.patient_queue && request.chat && !request.chat->images.empty()) {
    return submit_patiently(std::move(request), call);
  }
  if (request.chat) request.chat = with_defaults(*request.chat);
  try {
    if (const auto cascade = models.find_cascade(request.model)) {
      return start_cascade(*this, call, *cascade, request);
    }
    PreparedCompletion prepared(find(call, request.model), request, call, options.generation);
    prepared.note_unenforced(call);
    auto ticket = prepared.admit(admission, call);
    return start_completion(admission, call, std::move(prepared), std::move(ticket));
  } catch (const CompileBudgetExceeded&) {
    // A short request can hold a grammar that is slow to compile. Others must not wait for it.
    return submit_patiently(std::move(request), call);
  }
}

StreamPtr<Event> Service::submit_patiently(CompletionRequest request, Call& call) {
  auto memory = std::make_shared<FairBudget::Claim>(admission.memory(), call.tenant);
  if (!memory->resize(kParsedSmallRequestBytes)) throw memory_full();
  call.queue = std::exchange(call.patient_queue, nullptr);
  auto again = [this, request = std::move(request), held = call.shared_from_this(),
                memory]() mutable { return submit(std::move(request), *held); };
  return std::make_unique<DeferredStream<Event>>(call.queue, std::move(again), call.wake);
}

std::vector<TokenId> Service::tokenize(ModelVersion& model, const CompletionRequest& request,
                                       const Call& call) const {
  Runtime& runtime = model.runtime();
  const EncodeLimits limits =
      request_encode_limits(kMaxReplyEntries, runtime.engine().max_model_len(), &call.cancelled);
  if (request.chat) {
    return encode_chat(runtime, with_defaults(*request.chat), options.generation, limits).tokens;
  }
  return runtime.tokenizer().encode(
      std::get<std::string>(request.prompts.at(0)),
      {.add_special = request.params.add_special_tokens, .limits = limits});
}

}  // namespace tokenmill
