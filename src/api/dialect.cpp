#include "api/dialect.h"

#include "base/json.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxQuotedPathBytes = 256;

class ReadyText final : public Stream<std::string> {
 public:
  explicit ReadyText(std::string text) : text_(std::move(text)) {}

  bool poll(std::vector<std::string>& out) override {
    out.push_back(std::move(text_));
    return true;
  }

 private:
  std::string text_;
};

class QuotedText final : public Stream<std::string> {
 public:
  explicit QuotedText(StreamPtr<std::string> text) : text_(std::move(text)) {}

  bool accepted() override { return text_->accepted(); }

  bool poll(std::vector<std::string>& out) override {
    std::vector<std::string> parts;
    const bool last = text_->poll(parts);
    for (const std::string& part : parts) JsonWriter(out.emplace_back()).value(part);
    return last;
  }

 private:
  StreamPtr<std::string> text_;
};

}  // namespace

Json ApiRequest::json() const {
  return parse_json(body, "The request", kMaxBodyNumbers);
}

std::string ApiRequest::path_after(std::string_view part) const {
  std::string rest = path.substr(path.find(part) + part.size());
  if (rest.ends_with('/')) rest.pop_back();
  return rest;
}

ApiReply ApiReply::of(std::string body) {
  return {std::make_unique<ReadyText>(std::move(body))};
}

bool Route::matches(std::string_view wanted) const {
  const auto has_closing_slash = [](std::string_view text) {
    return text.size() > 1 && text.ends_with('/');
  };
  if (has_closing_slash(wanted) && wanted != "//") wanted.remove_suffix(1);
  constexpr std::string_view kVersion = "/v1/";
  constexpr std::string_view kId = "{id}";
  std::string_view own = path;
  if (own.starts_with(kVersion) && !wanted.starts_with(kVersion)) {
    own.remove_prefix(kVersion.size() - 1);
  }
  if (own.ends_with(kId)) {
    own.remove_suffix(kId.size());
    return wanted.starts_with(own) && wanted.find('/', own.size()) == std::string_view::npos;
  }
  return has_closing_slash(own) ? wanted.starts_with(own) : wanted == own;
}

Endpoint endpoint_of(const Dialect& dialect, const Route* route) {
  if (route == nullptr) return {&dialect, route};
  return {&dialect, route, std::string(route->method == "GET" ? "GET, HEAD" : route->method)};
}

Endpoint find_endpoint(std::string_view method, std::string_view path) {
  Endpoint found =
      endpoint_of(path.starts_with("/api/") ? kOllamaDialect : kOpenAiDialect, nullptr);
  for (const Dialect* dialect :
       {&kOpenAiDialect, &kResponsesDialect, &kAnthropicDialect, &kAudioDialect, &kLlamaCppDialect,
        &kOllamaDialect, &kPoolingDialect, &kAdminDialect}) {
    for (const Route& route : dialect->routes) {
      if (!route.matches(path)) continue;
      if (found.route == nullptr) {
        found = endpoint_of(*dialect, &route);
      } else if (found.route->path == route.path) {
        found.methods += ", " + endpoint_of(*dialect, &route).methods;
        if (route.method == method) found.route = &route;
      }
    }
  }
  return found;
}

void check_route(const Endpoint& endpoint, std::string_view method, std::string_view path) {
  if (endpoint.route == nullptr) {
    throw ApiError(404,
                   fmt::format("There is no such route: {}", path.substr(0, kMaxQuotedPathBytes)),
                   {.code = "unknown_url"});
  }
  if (method != endpoint.route->method)
    throw ApiError(405, fmt::format("This route takes {}.", endpoint.methods));
}

StreamPtr<std::string> post_to_dialect(Service& service, const ApiRequest& request, Call& call) {
  Endpoint endpoint = find_endpoint("POST", request.path);
  if (endpoint.route != nullptr && endpoint.route->guard >= Guard::admin) endpoint.route = nullptr;
  check_route(endpoint, "POST", request.path);
  ApiReply reply = endpoint.route->handler(service, request, call);
  if (reply.content_type == "application/json") return std::move(reply.parts);
  return std::make_unique<QuotedText>(std::move(reply.parts));
}

}  // namespace tokenmill
