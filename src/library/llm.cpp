#include <unistd.h>

#include <cmath>

#include "api/dialect.h"
#include "api/openai/protocol.h"
#include "base/error.h"
#include "service/dispatcher.h"
#include "service/pooling.h"
#include "settings/local_settings.h"
#include "settings/settings.h"
#include "text/utf8.h"

// Last, as it has types of the same names as those above, which it hides from here on.
#include "tokenmill/tokenmill.h"

namespace tokenmill {
inline namespace v1 {
namespace {

ServiceOptions options_from_flags(const std::string& model, std::vector<std::string> arguments) {
  LocalSettings settings;
  Flags flags;
  settings.declare(flags);
  arguments.insert(arguments.begin(), "--model=" + model);
  if (apply_settings(flags, arguments) == Intent::help) {
    fail<UsageError>("'tokenmill batch --help' lists the flags");
  }
  return settings.service_options();
}

/// What a forked child inherits has lost its threads, and could be neither used nor destroyed.
template <typename Owned>
class ProcessBound {
 public:
  explicit ProcessBound(std::shared_ptr<Owned> owned)
      : owned_(new std::shared_ptr(std::move(owned))) {}
  ProcessBound(const ProcessBound&) = delete;
  ProcessBound& operator=(const ProcessBound&) = delete;

  ~ProcessBound() {
    if (getpid() != process_) return;
    if constexpr (std::is_base_of_v<PendingTask, Owned>) (*owned_)->cancel();
    delete owned_;
  }

  Owned* operator->() const {
    if (getpid() != process_) throw Error("the model was loaded before fork(); load it after");
    return owned_->get();
  }

 private:
  std::shared_ptr<Owned>* owned_;
  pid_t process_ = getpid();
};

/// Invalid text is refused, as it is over HTTP, rather than mended.
std::string checked_text(std::string text) {
  if (!is_valid_utf8(text)) throw InvalidArgument("the text of the request is not valid UTF-8");
  return text;
}

CompletionRequest request_with(const SamplingParams& params) {
  const auto finite = [](const char* name, std::optional<double> value) -> std::optional<float> {
    if (value && !std::isfinite(*value))
      fail<InvalidArgument>("'{}' must be a finite number", name);
    return value;
  };
  CompletionRequest request{
      .settings = {finite("temperature", params.temperature), finite("top_p", params.top_p),
                   params.top_k, finite("min_p", params.min_p),
                   finite("presence_penalty", params.presence_penalty),
                   finite("frequency_penalty", params.frequency_penalty),
                   finite("repetition_penalty", params.repetition_penalty), params.max_tokens}};
  if (!params.adapter.empty()) request.model = params.adapter;
  request.params.sampling.seed = params.seed;
  for (const std::string& stop : params.stop)
    request.params.text.stop.push_back(checked_text(stop));
  if (!params.json_schema.empty()) {
    request.params.reply.content = {Constraint::Kind::json_schema, params.json_schema};
    request.params.constraint_field = "json_schema";
  }
  return request;
}

std::shared_ptr<Pending<Event>> start_request(const ProcessBound<Dispatcher>& dispatcher,
                                              CompletionRequest request, size_t bytes) {
  auto submit = [request = std::move(request)](Service& service, Call& call) mutable {
    return service.submit(std::move(request), call);
  };
  return dispatcher->start<Event>(std::move(submit), {bytes});
}

template <typename Item>
std::optional<Item> next_item(const ProcessBound<Pending<Item>>& call) {
  try {
    return call->next();
  } catch (const ApiError& error) {
    if (error.status < 500) throw InvalidArgument(error.what());
    throw Error(error.what());
  }
}

PoolingOptions options_with(const PoolingParams& params) {
  if (const int limit = params.truncate_prompt_tokens.value_or(-1); limit < 1 && limit != -1) {
    throw InvalidArgument("'truncate_prompt_tokens' must be positive, or -1");
  }
  return {.truncate_prompt_tokens = params.truncate_prompt_tokens};
}

template <typename TypedRequest>
Pooled wait_for_pooled(const ProcessBound<Dispatcher>& dispatcher,
                       StreamPtr<Pooled> (*start)(Service&, const TypedRequest&, Call&),
                       TypedRequest request, size_t bytes) {
  auto submit = [start, request = std::move(request)](Service& service, Call& call) {
    return start(service, request, call);
  };
  return next_item(ProcessBound(dispatcher->start<Pooled>(std::move(submit), {bytes}))).value();
}

}  // namespace

const char* version() noexcept {
  return TOKENMILL_VERSION;
}

struct __attribute__((visibility("hidden"))) Llm::Impl {
  explicit Impl(const ServiceOptions& options)
      : dispatcher(std::make_shared<Dispatcher>(options)) {}

  ProcessBound<Dispatcher> dispatcher;
};

struct __attribute__((visibility("hidden"))) Reply::Impl {
  Impl(std::shared_ptr<void> owner, std::shared_ptr<Pending<std::string>> started)
      : model(std::move(owner)), call(std::move(started)) {}

  std::shared_ptr<void> model;
  ProcessBound<Pending<std::string>> call;
};

Reply::Reply(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Reply::Reply(Reply&&) noexcept = default;
Reply& Reply::operator=(Reply&&) noexcept = default;
Reply::~Reply() = default;

std::optional<std::string> Reply::next() {
  return next_item(impl_->call);
}

bool Reply::wait_for(std::chrono::milliseconds timeout) {
  return impl_->call->wait_for(timeout);
}

void Reply::cancel() {
  impl_->call->cancel();
}

struct __attribute__((visibility("hidden"))) Answer::Impl {
  Impl(std::shared_ptr<void> owner, std::shared_ptr<Pending<Event>> started)
      : model(std::move(owner)), call(std::move(started)) {}

  void add(const Delta& delta) {
    output.prompt_tokens = static_cast<int>(delta.usage.prompt);
    output.output_tokens = static_cast<int>(delta.usage.output);
    if (delta.finish) output.finish_reason = finish_reason_name(*delta.finish);
    output.reasoning += delta.parts.reasoning;
    output.text += delta.parts.content;
  }

  std::shared_ptr<void> model;
  ProcessBound<Pending<Event>> call;
  Output output;
  std::exception_ptr failure;
};

Answer::Answer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Answer::Answer(Answer&&) noexcept = default;
Answer& Answer::operator=(Answer&&) noexcept = default;
Answer::~Answer() = default;

std::optional<std::string> Answer::next() {
  if (impl_->failure) std::rethrow_exception(impl_->failure);
  try {
    while (std::optional<Event> event = next_item(impl_->call)) {
      Delta* delta = std::get_if<Delta>(&*event);
      if (delta == nullptr) continue;
      impl_->add(*delta);
      if (!delta->parts.content.empty()) return std::move(delta->parts.content);
    }
  } catch (const Error&) {
    impl_->failure = std::current_exception();
    throw;
  }
  if (impl_->output.finish_reason.empty()) impl_->output.finish_reason = "abort";
  return std::nullopt;
}

Output Answer::get() {
  while (next()) {
  }
  return impl_->output;
}

void Answer::cancel() {
  impl_->call->cancel();
}

Llm::Llm(const std::string& model, const std::vector<std::string>& flags) {
  try {
    impl_ = std::make_shared<Impl>(options_from_flags(model, flags));
  } catch (const UsageError& error) {
    throw InvalidArgument(error.what());
  } catch (const std::runtime_error& error) {
    throw Error(error.what());
  }
}

Answer Llm::generate(const std::string& prompt, const SamplingParams& params) const {
  CompletionRequest request = request_with(params);
  request.prompts.emplace_back(checked_text(prompt));
  request.default_max_tokens = kDefaultCompletionTokens;
  return Answer(std::make_unique<Answer::Impl>(
      impl_, start_request(impl_->dispatcher, std::move(request), prompt.size())));
}

Answer Llm::chat(const std::vector<Message>& messages, const SamplingParams& params) const {
  CompletionRequest request = request_with(params);
  std::vector<ChatInput::Message> turns;
  size_t bytes = 0;
  for (const auto& [role, content, images] : messages) {
    turns.push_back({checked_text(role), checked_text(content)});
    bytes += content.size();
    for (const std::string& image : images) {
      turns.back().images.push_back(
          {.bytes = std::make_shared<const std::string>(image),
           .field = fmt::format("messages[{}].images", turns.size() - 1)});
      bytes += image.size();
    }
  }
  request.chat = ChatInput::of(turns);
  return Answer(std::make_unique<Answer::Impl>(
      impl_, start_request(impl_->dispatcher, std::move(request), bytes)));
}

std::vector<std::vector<float>> Llm::embed(const std::vector<std::string>& texts,
                                           const PoolingParams& params) const {
  EmbeddingRequest request{.options = options_with(params), .dimensions = params.dimensions};
  if (!params.prompt_name.empty()) request.prompt_name = params.prompt_name;
  size_t bytes = 0;
  for (const std::string& text : texts) {
    request.inputs.emplace_back(checked_text(text));
    bytes += text.size();
  }
  const Pooled pooled =
      wait_for_pooled(impl_->dispatcher, start_embedding, std::move(request), bytes);
  std::vector<std::vector<float>> embeddings;
  embeddings.reserve(pooled.size());
  for (size_t i = 0; i < pooled.size(); ++i) {
    embeddings.emplace_back(pooled.at(i).begin(), pooled.at(i).end());
  }
  return embeddings;
}

std::vector<float> Llm::score(const std::string& query, const std::vector<std::string>& documents,
                              const PoolingParams& params) const {
  RerankRequest request{options_with(params), checked_text(query)};
  size_t bytes = query.size();
  for (const std::string& document : documents) {
    request.documents.push_back(checked_text(document));
    bytes += document.size();
  }
  return wait_for_pooled(impl_->dispatcher, start_rerank, std::move(request), bytes).values;
}

Reply Llm::post(const std::string& route, std::string json) const {
  const size_t bytes = json.size();
  auto post = [request = ApiRequest{.path = route, .body = std::move(json), .trusted = true}](
                  Service& service, Call& call) { return post_to_dialect(service, request, call); };
  return Reply(std::make_unique<Reply::Impl>(
      impl_, impl_->dispatcher->start<std::string>(std::move(post), {bytes})));
}

}  // namespace v1
}  // namespace tokenmill
