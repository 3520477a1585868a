#include <unistd.h>

#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "cli/local_settings.h"
#include "cli/settings/settings.h"
#include "server/local_api.h"

// Last, as it has types of the same names as those above, which it hides from here on.
#include "tokenmill/tokenmill.h"

namespace tokenmill {
inline namespace v1 {
namespace {

ServerOptions options_from_flags(const std::string& model, std::vector<std::string> arguments) {
  LocalSettings settings;
  Flags flags;
  settings.declare(flags);
  arguments.insert(arguments.begin(), "--model=" + model);
  if (apply_settings(flags, arguments) == Intent::help) {
    fail<UsageError>("'tokenmill batch --help' lists the flags");
  }
  return settings.server_options();
}

/// What a forked child inherits has lost its threads, and could be neither used nor destroyed.
template <typename Owned>
class ProcessBound {
 public:
  explicit ProcessBound(std::unique_ptr<Owned> owned) : owned_(owned.release()) {}
  ProcessBound(const ProcessBound&) = delete;
  ProcessBound& operator=(const ProcessBound&) = delete;

  ~ProcessBound() {
    if (getpid() == process_) delete owned_;
  }

  Owned* operator->() const {
    if (getpid() != process_) throw Error("the model was loaded before fork(); load it after");
    return owned_;
  }

 private:
  Owned* owned_;
  pid_t process_ = getpid();
};

/// Invalid text is refused, as it is over HTTP, rather than mended.
std::string streamed_request(Json request, const SamplingParams& params) {
  const auto add = [&](const char* name, const auto& value) {
    if (!value) return;
    if (!std::isfinite(*value)) fail<InvalidArgument>("'{}' must be a finite number", name);
    request[name] = *value;
  };
  add("max_tokens", params.max_tokens);
  add("temperature", params.temperature);
  add("top_p", params.top_p);
  add("top_k", params.top_k);
  add("min_p", params.min_p);
  add("presence_penalty", params.presence_penalty);
  add("frequency_penalty", params.frequency_penalty);
  add("repetition_penalty", params.repetition_penalty);
  add("seed", params.seed);
  request["stop"] = params.stop;
  request["stream"] = true;
  request["stream_options"]["continuous_usage_stats"] = true;
  try {
    if (!params.json_schema.empty()) {
      request["structured_outputs"]["json"] = parse_json(params.json_schema, "'json_schema'");
    }
    return request.dump();
  } catch (const UsageError& error) {
    throw InvalidArgument(error.what());
  } catch (const Json::type_error&) {
    throw InvalidArgument("the text of the request is not valid UTF-8");
  }
}

/// Empty if it is absent or null.
std::string text_member(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace

const char* version() noexcept {
  return TOKENMILL_VERSION;
}

struct __attribute__((visibility("hidden"))) Llm::Impl {
  explicit Impl(const ServerOptions& options) : api(std::make_unique<LocalApi>(options)) {}

  ProcessBound<LocalApi> api;
};

struct __attribute__((visibility("hidden"))) Reply::Impl {
  Impl(std::shared_ptr<void> owner, std::unique_ptr<LocalCall> started)
      : model(std::move(owner)), call(std::move(started)) {}

  std::shared_ptr<void> model;
  ProcessBound<LocalCall> call;
};

Reply::Reply(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Reply::Reply(Reply&&) noexcept = default;
Reply& Reply::operator=(Reply&&) noexcept = default;
Reply::~Reply() = default;

std::optional<std::string> Reply::next() {
  std::optional<ReplyPart> part = impl_->call->next();
  if (!part) return std::nullopt;
  if (part->status == 200) return std::move(part->json);
  const std::string message =
      text_member(parse_json(part->json, "An error").at("error"), "message");
  if (part->status < 500) throw InvalidArgument(message);
  throw Error(message);
}

bool Reply::wait_for(std::chrono::milliseconds timeout) {
  return impl_->call->wait_for(timeout);
}

void Reply::cancel() {
  impl_->call->cancel();
}

struct __attribute__((visibility("hidden"))) Answer::Impl {
  /// Adds a chunk to the output, and returns its text.
  std::string add(const Json& chunk) {
    output.prompt_tokens = chunk.at("usage").at("prompt_tokens").get<int>();
    output.output_tokens = chunk.at("usage").at("completion_tokens").get<int>();
    const Json& choice = chunk.at("choices").at(0);
    output.finish_reason = text_member(choice, "finish_reason");
    std::string text = text_member(choice, "text");
    if (const auto delta = choice.find("delta"); delta != choice.end()) {
      text = text_member(*delta, "content");
      output.reasoning += text_member(*delta, "reasoning_content");
    }
    output.text += text;
    return text;
  }

  Reply reply;
  Output output;
  std::exception_ptr failure;
};

Answer::Answer(Reply reply) : impl_(std::make_unique<Impl>(Impl{std::move(reply)})) {}
Answer::Answer(Answer&&) noexcept = default;
Answer& Answer::operator=(Answer&&) noexcept = default;
Answer::~Answer() = default;

std::optional<std::string> Answer::next() {
  if (impl_->failure) std::rethrow_exception(impl_->failure);
  try {
    while (const std::optional<std::string> chunk = impl_->reply.next()) {
      std::string text = impl_->add(parse_json(*chunk, "A chunk"));
      if (!text.empty()) return text;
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
  impl_->reply.cancel();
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
  Json request;
  request["prompt"] = prompt;
  return Answer(post("/v1/completions", streamed_request(std::move(request), params)));
}

Answer Llm::chat(const std::vector<Message>& messages, const SamplingParams& params) const {
  Json request;
  for (const Message& message : messages) {
    request["messages"].push_back({{"role", message.role}, {"content", message.content}});
  }
  return Answer(post("/v1/chat/completions", streamed_request(std::move(request), params)));
}

Reply Llm::post(const std::string& route, std::string json) const {
  return Reply(std::make_unique<Reply::Impl>(impl_, impl_->api->post({route, std::move(json)})));
}

}  // namespace v1
}  // namespace tokenmill
