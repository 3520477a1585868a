#include "api/dialect.h"

#include "base/json.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxBodyNumbers = 4'000'000;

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

}  // namespace

Json ApiRequest::json() const {
  return parse_json(body, "The request", kMaxBodyNumbers);
}

ApiReply ApiReply::of(std::string body) {
  return {std::make_unique<ReadyText>(std::move(body))};
}

bool Route::matches(std::string_view wanted) const {
  const auto has_closing_slash = [](std::string_view text) {
    return text.size() > 1 && text.ends_with('/');
  };
  if (has_closing_slash(wanted) && wanted != "//") wanted.remove_suffix(1);
  return has_closing_slash(path) ? wanted.starts_with(path) : wanted == path;
}

Endpoint find_endpoint(std::string_view path) {
  for (const Dialect* dialect : {&kOpenAiDialect, &kAdminDialect}) {
    for (const Route& route : dialect->routes) {
      if (route.matches(path)) return {*dialect, &route};
    }
  }
  return {kOpenAiDialect, nullptr};
}

void check_route(const Route* route, std::string_view method) {
  if (route == nullptr) throw ApiError(404, "There is no such route.", {.code = "unknown_url"});
  if (method != route->method)
    throw ApiError(405, fmt::format("This route takes {}.", route->method));
}

StreamPtr<std::string> post_to_dialect(Service& service, const ApiRequest& request, Call& call) {
  const Route* route = find_endpoint(request.path).route;
  check_route(route != nullptr && route->guard == Guard::admin ? nullptr : route, "POST");
  return route->handler(service, request, call).parts;
}

}  // namespace tokenmill
