#include "server/api.h"

#include <array>

#include "base/machine.h"

namespace tokenmill {

enum class Lane : uint8_t {
  probe,    ///< At once, also while the models load. Not logged unless it is refused.
  instant,  ///< The same, but logged.
  worker,
  metered,  ///< On a worker, and counted against the key's rates.
  loader,
};

struct Route {
  std::string_view method;
  std::string_view path;  ///< One that ends in a slash is a prefix, but for the root.
  Guard guard;
  Lane lane;
  RouteHandler* handler;
};

namespace {

constexpr size_t kLargeRequestBytes = size_t{64} << 10;
/// No GET route reads a body, and some take requests from anyone.
constexpr size_t kMaxUnusedBodyBytes = size_t{4} << 10;

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", Guard::api, Lane::metered, answer_chat},
    {"POST", "/v1/completions", Guard::api, Lane::metered, answer_completion},
    {"GET", "/v1/models", Guard::api, Lane::worker, answer_models},
    {"GET", kModelPathPrefix, Guard::api, Lane::worker, answer_model},
    {"POST", "/tokenize", Guard::api, Lane::metered, answer_tokenize},
    {"POST", "/detokenize", Guard::api, Lane::metered, answer_detokenize},
    {"GET", "/tokenizer_info", Guard::api, Lane::worker, answer_tokenizer_info},
    {"GET", "/version", Guard::api, Lane::instant, answer_version},
    {"GET", "/metrics", Guard::metrics, Lane::probe, answer_metrics},
    {"GET", "/health", Guard::none, Lane::probe, answer_health},
    {"GET", "/ready", Guard::none, Lane::probe, answer_ready},
    {"GET", "/", Guard::none, Lane::probe, answer_page},
    {"GET", kPagePathPrefix, Guard::none, Lane::probe, answer_page},
    {"GET", "/admin/models", Guard::admin, Lane::worker, answer_versions},
    {"POST", "/admin/models/load", Guard::admin, Lane::loader, answer_load},
    {"POST", "/admin/models/rollback", Guard::admin, Lane::loader, answer_rollback},
    {"POST", "/admin/models/commit", Guard::admin, Lane::loader, answer_commit},
});

const Route* find_route(std::string_view path) {
  const auto has_closing_slash = [](std::string_view text) {
    return text.size() > 1 && text.ends_with('/');
  };
  if (has_closing_slash(path) && path != "//") path.remove_suffix(1);
  for (const Route& route : kRoutes) {
    if (has_closing_slash(route.path) ? path.starts_with(route.path) : path == route.path)
      return &route;
  }
  return nullptr;
}

}  // namespace

class Api::Exchange final : public HttpExchange {
 public:
  Exchange(Api& api, HttpHead head, Wake wake)
      : api_(api),
        call_(std::make_shared<Call>(std::move(head), std::move(wake), api.services_.options.log)),
        route_(find_route(call_->path)),
        headers_{{"X-Request-Id", call_->id}} {
    api_.services_.metrics.open_request();
    attempt([this] { screen(); });
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  ~Exchange() override {
    call_->cancelled = true;
    api_.services_.metrics.close_request(route_ != nullptr ? route_->path : "other", call_->status);
  }

  bool wants_body() const override { return !call_->error && !answer_; }

  bool is_expendable() const override { return expendable_; }

  void hold_body(size_t bytes) override {
    if (route_->method == "GET" && bytes > kMaxUnusedBodyBytes) {
      throw ApiError(413, "This route takes no body.");
    }
    if (!call_->body_memory->resize(bytes)) throw memory_full();
  }

  void hold_events(size_t bytes) override { call_->hold_reply(bytes); }

  void start(std::string body) override {
    call_->body = std::move(body);
    if (route_->lane == Lane::probe) call_->log.enabled = false;
    auto make = [call = call_, handler = route_->handler, &services = api_.services_] {
      return handler(services, *call);
    };
    attempt([&] {
      if (route_->lane == Lane::metered) {
        call_->deposit =
            api_.services_.admission.enter(call_->tenant, call_->body.size(), steady_now());
      }
      choose_queues();
      answer_ = call_->queue ? deferred_answer(call_->queue, make, call_->wake) : make();
    });
  }

  void abort(const ApiError& error) override {
    call_->error = error;
    call_->cancelled = true;
    answer_.reset();
  }

  std::optional<HttpReply> poll_reply() override {
    std::optional<HttpReply> reply;
    if (answer_) {
      attempt([&] {
        reply = answer_->poll_reply();
        if (reply && !reply->streamed) call_->hold_reply(reply->body.size());
      });
    }
    if (call_->error) reply = error_reply(*call_->error);
    if (!reply) return reply;
    reply->headers.insert(reply->headers.end(), headers_.begin(), headers_.end());
    if (!reply->streamed) call_->status = reply->status;
    return reply;
  }

  bool poll_events(std::string& out) override {
    bool last = true;
    if (answer_) attempt([&] { last = answer_->poll_events(out); });
    if (call_->error) out += fmt::format("data: {}\n\ndata: [DONE]\n\n", call_->error->body());
    if (last) call_->status = call_->error ? call_->error->status : 200;
    return last;
  }

 private:
  template <typename Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (const std::exception&) {
      abort(current_api_error());
    }
  }

  /// All that the head decides, so that no body is read for a request that will be refused.
  void screen() {
    const HttpHead& head = call_->head;
    // Browsers name an origin when they fetch a script. Where it is not allowed, the page must
    // still load to say so.
    const bool is_page = route_ != nullptr && route_->handler == answer_page;
    if (const std::string_view origin = head.header("origin"); !origin.empty() && !is_page) {
      api_.access_.check_origin(head);
      headers_.emplace_back("Access-Control-Allow-Origin", origin);
      headers_.emplace_back("Access-Control-Expose-Headers", "X-Request-Id, Retry-After");
      headers_.emplace_back("Vary", "Origin");
      if (head.method == "OPTIONS") {  // A browser's preflight, which carries no key.
        answer_ = ready_answer(preflight_reply());
        return;
      }
    }
    call_->key = api_.access_.check_key(head, route_ != nullptr ? route_->guard : Guard::api);
    if (route_ == nullptr) throw ApiError(404, "There is no such route.", {.code = "unknown_url"});
    if ((head.method == "HEAD" ? "GET" : head.method) != route_->method) {
      headers_.emplace_back("Allow", route_->method == "GET" ? "GET, HEAD" : route_->method);
      throw ApiError(405, fmt::format("This route takes {}.", route_->method));
    }
    if (api_.draining_ && (route_->lane != Lane::probe || route_->handler == answer_ready)) {
      throw ApiError(503, "The server is shutting down.", {.retry_after = 1});
    }
    call_->tenant = route_->guard == Guard::api ? call_->key.value_or(0) : api_.keys_;
    call_->body_memory.emplace(api_.services_.admission.memory(), call_->tenant);
    // Probes and operators get their answer however full the server is.
    if (route_->guard == Guard::api) {
      call_->reply_memory.emplace(api_.services_.admission.memory(), call_->tenant);
      if (!place_.emplace(api_.open_requests_, call_->tenant).resize(1)) {
        throw ApiError(503, "The server has too many connections.", {.retry_after = 1});
      }
    }
    expendable_ = route_->lane == Lane::probe;
  }

  void choose_queues() {
    const auto workers = [this](TaskSize size) -> Executor {
      return [&queue = api_.workers_, tenant = call_->tenant, size](std::function<void()> task) {
        queue.post(tenant, size, std::move(task));
      };
    };
    if (route_->lane == Lane::probe || route_->lane == Lane::instant) return;
    if (route_->lane == Lane::loader) {
      call_->queue = [&queue = api_.loader_](std::function<void()> task) {
        queue.post(std::move(task));
      };
    } else if (call_->body.size() < kLargeRequestBytes) {
      call_->queue = workers(TaskSize::small);
      call_->patient_queue = workers(TaskSize::large);
    } else {
      call_->queue = workers(TaskSize::large);
    }
  }

  HttpReply preflight_reply() const {
    const std::string wanted(call_->head.header("access-control-request-headers"));
    return {.content_type = "text/plain",
            .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                        {"Access-Control-Allow-Headers", wanted},
                        {"Access-Control-Max-Age", "600"}}};
  }

  static HttpReply error_reply(const ApiError& error) {
    HttpReply reply{.status = error.status, .body = error.body()};
    if (error.status == 401) reply.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (error.details.retry_after > 0) {
      reply.headers.emplace_back("Retry-After", std::to_string(error.details.retry_after));
    }
    return reply;
  }

  Api& api_;
  const std::shared_ptr<Call> call_;
  const Route* route_;
  HttpHeaders headers_;
  std::optional<FairBudget::Claim> place_;
  bool expendable_ = true;
  std::unique_ptr<Answer> answer_;
};

Api::Api(const ServerOptions& options)
    : services_(options),
      access_(options.access),
      keys_(std::max<int>(1, std::ssize(options.access.api_keys))),
      open_requests_({static_cast<size_t>(options.http.max_connections), keys_ > 1 ? 0.875 : 1},
                     keys_ + 1),
      workers_({.tenants = keys_ + 1,
                .threads_per_tenant = keys_ > 1 ? 1 : FairQueue::kThreadsPerSize,
                .others_wait = [this](int tenant) { return open_requests_.held_by_others(tenant); },
                .cores = std::max(2, default_thread_count()) / 8.0}) {}

std::unique_ptr<HttpExchange> Api::open(HttpHead head, Wake wake) {
  return std::make_unique<Exchange>(*this, std::move(head), std::move(wake));
}

void Api::load(std::function<void(std::exception_ptr)> done) {
  loader_.post([this, done = std::move(done)] {
    try {
      services_.models.load_all();
      workers_.start();
    } catch (const std::exception&) {
      done(std::current_exception());
      return;
    }
    services_.loaded = true;
    done(nullptr);
  });
  loader_.start(1);
}

}  // namespace tokenmill
