#include "http/router.h"

#include <algorithm>

#include "base/strings.h"
#include "http/http_call.h"
#include "http/page_routes.h"

namespace tokenmill {
namespace {

/// Only POST routes read a body, and some others take requests from anyone.
constexpr size_t kMaxUnusedBodyBytes = size_t{4} << 10;
/// A recording has about this many times the bytes of a text with as many tokens.
constexpr size_t kFileBytesPerTextByte = 128;

ServiceOptions service_options(const ServerOptions& options) {
  constexpr size_t kLargestBodiesHeld = 32;
  ServiceOptions service = options.service;
  service.keys = static_cast<int>(options.access.api_keys.size());
  service.max_open_requests = options.http.max_connections;
  size_t& memory = service.admission.memory_bytes;
  memory = std::max(memory, kLargestBodiesHeld * options.http.body_limit(false));
  return service;
}

void append_event(std::string& out, std::string_view data, const Dialect& dialect) {
  if (dialect.streams_lines) {
    out.append(data) += '\n';
    return;
  }
  if (dialect.names_events) {
    constexpr size_t kStart = std::string_view(R"({"type":")").size();
    out.append("event: ").append(data.substr(kStart, data.find('"', kStart) - kStart)) += '\n';
  }
  out.append("data: ").append(data).append("\n\n");
}

std::string_view method_of(const HttpHead& head) {
  return head.method == "HEAD" ? "GET" : std::string_view(head.method);
}

/// Anthropic's clients get its errors also where their path is shared, or unknown.
Endpoint endpoint_for(const HttpHead& head, std::string_view path) {
  Endpoint endpoint = find_endpoint(method_of(head), path);
  if (endpoint.route == nullptr) endpoint = endpoint_of(*endpoint.dialect, find_page_route(path));
  const bool shared = endpoint.route == nullptr || endpoint.route->method == "GET";
  if (shared && !head.header("anthropic-version").empty()) endpoint.dialect = &kAnthropicDialect;
  return endpoint;
}

void check_encoding(const HttpHead& head) {
  constexpr size_t kMaxQuotedBytes = 64;
  const std::string_view encoding = head.header("content-encoding");
  if (encoding.empty() || lowercase(encoding) == "identity") return;
  throw ApiError(415,
                 fmt::format("The Content-Encoding '{}' is not supported. Send the body as it is.",
                             encoding.substr(0, kMaxQuotedBytes)),
                 {.code = "unsupported_content_encoding"});
}

/// A header's list. A keyword may hold a request's text, so only plain ones are written.
std::string list_keywords(const std::vector<std::string>& keywords) {
  constexpr size_t kMaxBytes = 1024;
  std::string list;
  for (const std::string& keyword : keywords) {
    if (list.size() + keyword.size() > kMaxBytes) continue;
    if (!list.empty()) list += ", ";
    for (const char byte : keyword) list += byte >= ' ' && byte <= '~' ? byte : '?';
  }
  return list;
}

}  // namespace

class Router::Exchange final : public HttpExchange {
 public:
  Exchange(Router& router, HttpHead head, Wake wake)
      : router_(router),
        service_(router.service_),
        call_(std::make_shared<HttpCall>(std::move(head), std::move(wake), router.log_)),
        endpoint_(endpoint_for(call_->head, call_->request.path)),
        route_(endpoint_.route),
        headers_{{"X-Request-Id", call_->id}} {
    if (endpoint_.dialect == &kAnthropicDialect) headers_.emplace_back("Request-Id", call_->id);
    if (route_ != nullptr && route_->body == Body::file) call_->logs_body = false;
    service_.metrics.open_request();
    attempt([this] { screen(); });
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  ~Exchange() override {
    call_->cancelled = true;
    service_.metrics.close_request(route_ != nullptr ? route_->path : "other", call_->status);
  }

  bool wants_body() const override { return !call_->error && !reply_; }
  bool is_expendable() const override { return expendable_; }

  void hold_body(size_t bytes) override {
    if (route_->method != "POST" && bytes > kMaxUnusedBodyBytes) {
      throw ApiError(413, "This route takes no body.");
    }
    if (!call_->body_memory->resize(bytes)) throw memory_full();
  }

  void hold_events(size_t bytes) override { call_->hold_reply(bytes); }

  void start(std::string body) override {
    call_->request.body = std::move(body);
    if (route_->lane == Lane::probe) call_->log.enabled = false;
    attempt([&] {
      enter_lane(call_->request.body.size());
      call_handler();
    });
  }

  void abort(const ApiError& error) override {
    call_->error = error;
    call_->cancelled = true;
    if (const auto write = std::exchange(write_failure_, nullptr)) write(error, failure_events_);
    reply_.reset();
  }

  std::optional<HttpReply> poll_reply() override {
    std::optional<HttpReply> reply;
    if (reply_) attempt([&] { reply = ready_reply(); });
    if (call_->error) reply = error_reply(*call_->error);
    if (!reply) return reply;
    reply->headers.insert(reply->headers.end(), headers_.begin(), headers_.end());
    if (!reply->streamed) call_->status = reply->status;
    return reply;
  }

  bool poll_events(std::string& out) override {
    bool last = true;
    std::vector<std::string> events;
    if (reply_) attempt([&] { last = reply_->get()->parts->poll(events); });
    const Dialect& dialect = *endpoint_.dialect;
    if (call_->error && failure_events_.empty())
      events.push_back(dialect.write_error(*call_->error));
    for (const std::string& event : events) append_event(out, event, dialect);
    for (const std::string& event : failure_events_) append_event(out, event, dialect);
    if (!last) return false;
    write_failure_ = nullptr;
    if (!dialect.last_event.empty()) append_event(out, dialect.last_event, dialect);
    call_->status = call_->error ? call_->error->status : 200;
    return true;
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
    const bool is_page = find_page_route(call_->request.path) != nullptr;
    if (const std::string_view origin = head.header("origin"); !origin.empty() && !is_page) {
      router_.access_.check_origin(head);
      headers_.emplace_back("Access-Control-Allow-Origin", origin);
      headers_.emplace_back("Access-Control-Expose-Headers",
                            "X-Request-Id, Retry-After, X-Unenforced-Keywords");
      headers_.emplace_back("Vary", "Origin");
      if (head.method == "OPTIONS") {  // A browser's preflight, which carries no key.
        reply_.emplace(nullptr, [this] { return preflight_reply(); }, nullptr);
        return;
      }
    }
    router_.access_.check_key(head, route_ != nullptr ? route_->guard : Guard::api, *call_);
    if (route_ != nullptr && method_of(head) != route_->method) {
      headers_.emplace_back("Allow", endpoint_.methods);
    }
    check_route(endpoint_, method_of(head), call_->request.path);
    if (route_->method == "POST") check_encoding(head);
    if (router_.draining_ && (route_->lane != Lane::probe || route_->path == "/ready")) {
      throw ApiError(503, "The server is shutting down.", {.retry_after = 1});
    }
    call_->tenant = route_->guard == Guard::api ? call_->key.value_or(0) : service_.guest();
    call_->body_memory.emplace(service_.admission.memory(), call_->tenant);
    // Probes and operators get their answer however full the server is.
    if (route_->guard == Guard::api) {
      call_->reply_memory.emplace(service_.admission.memory(), call_->tenant);
      if (!place_.emplace(service_.open_requests, call_->tenant).resize(1)) {
        throw ApiError(503, "The server has too many connections.", {.retry_after = 1});
      }
    }
    expendable_ = route_->lane == Lane::probe;
  }

  void enter_lane(size_t body_bytes) {
    if (route_->lane == Lane::metered) {
      const size_t text_bytes =
          route_->body == Body::file ? body_bytes / kFileBytesPerTextByte : body_bytes;
      call_->deposit = service_.admission.enter(call_->tenant, text_bytes, steady_now());
    }
    if (route_->lane == Lane::loader) {
      call_->queue = [&queue = router_.loader_](std::function<void()> task) {
        queue.post(std::move(task));
      };
    } else if (route_->lane == Lane::worker || route_->lane == Lane::metered) {
      service_.assign_queues(*call_, body_bytes);
    }
  }

  /// A reply without parts stands for one whose model is yet to load.
  void call_handler() {
    const auto make = [call = call_, handler = route_->handler, &service = service_] {
      try {
        ApiReply reply = handler(service, call->request, *call);
        call->drop_body();
        return reply;
      } catch (const ModelPending&) {
        return ApiReply();
      }
    };
    reply_.emplace(call_->queue, make, call_->wake);
  }

  std::optional<HttpReply> ready_reply() {
    ApiReply* made = reply_->get();
    if (made != nullptr && !made->parts) {
      if (call_->lease->is_settled()) call_handler();
      return std::nullopt;
    }
    if (made == nullptr || !made->parts->accepted()) return std::nullopt;
    if (made->streamed) {
      name_unenforced();
      write_failure_ = made->write_failure;
      HttpReply reply{.content_type = "text/event-stream; charset=utf-8",
                      .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
                      .streamed = true};
      if (endpoint_.dialect->streams_lines) {
        reply.content_type = "application/x-ndjson";
        reply.keep_alive = {};
      }
      return reply;
    }
    std::vector<std::string> body;
    if (!made->parts->poll(body)) return std::nullopt;
    call_->hold_reply(body.at(0).size());
    name_unenforced();
    return HttpReply{200, made->content_type, made->headers, std::move(body[0])};
  }

  void name_unenforced() {
    if (call_->omissions.unenforced.empty()) return;
    headers_.emplace_back("X-Unenforced-Keywords", list_keywords(call_->omissions.unenforced));
  }

  ApiReply preflight_reply() const {
    ApiReply reply = ApiReply::of("");
    reply.content_type = "text/plain";
    reply.headers = {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                     {"Access-Control-Allow-Headers",
                      std::string(call_->head.header("access-control-request-headers"))},
                     {"Access-Control-Max-Age", "600"}};
    return reply;
  }

  HttpReply error_reply(const ApiError& error) const {
    HttpReply reply{.status = error.status, .body = endpoint_.dialect->write_error(error)};
    if (error.status == 401) reply.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (error.status == 415) reply.headers.emplace_back("Accept-Encoding", "identity");
    if (error.details.retry_after > 0) {
      reply.headers.emplace_back("Retry-After", std::to_string(error.details.retry_after));
    }
    return reply;
  }

  Router& router_;
  Service& service_;
  const std::shared_ptr<HttpCall> call_;
  const Endpoint endpoint_;
  const Route* const route_;  ///< The endpoint's.
  HttpHeaders headers_;
  std::optional<FairBudget::Claim> place_;
  bool expendable_ = true;
  std::optional<Deferred<ApiReply>> reply_;
  ApiReply::FailureWriter write_failure_;  ///< While `reply_` streams.
  std::vector<std::string> failure_events_;
};

Router::Router(const ServerOptions& options)
    : log_(options.log), service_(service_options(options)), access_(options.access) {}

bool Router::takes_images() {
  if (service_.pool) return true;
  const auto has_vision = [this](const ServedModel& model) {
    return service_.models.find(model.names.front())->takes_images();
  };
  return service_.loaded() && std::ranges::any_of(service_.options.models, has_vision);
}

std::unique_ptr<HttpExchange> Router::open(HttpHead head, Wake wake) {
  return std::make_unique<Exchange>(*this, std::move(head), std::move(wake));
}

}  // namespace tokenmill
