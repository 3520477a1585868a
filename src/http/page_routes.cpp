// The chat page: the files of web/ and their libraries, compiled in by cmake/page.cmake.
#include "http/page_routes.h"

#include <array>
#include <string_view>

namespace tokenmill {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPagePathPrefix = "/page/";

struct PageFile {
  std::string_view name;
  std::string_view bytes;  ///< Compressed with gzip if the name starts with "lib/".
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverlength-strings"
constexpr auto kPageFiles = std::to_array<PageFile>({
#include "page_files.inc"
});
#pragma GCC diagnostic pop

// The page can load from and talk to its own origin only, and no string can become markup. The one
// trusted type is the fixed address of the script that colours code.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types highlighter";

const char* page_media_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  if (name.ends_with(".txt")) return "text/plain; charset=utf-8";
  if (name.ends_with(".woff2")) return "font/woff2";
  return "text/javascript; charset=utf-8";
}

ApiReply answer_page(Service& /*service*/, const ApiRequest& request, Call& /*call*/) {
  const std::string name =
      request.path == "/" ? "index.html" : request.path.substr(kPagePathPrefix.size());
  for (const PageFile& file : kPageFiles) {
    if (file.name != name) continue;
    const bool is_library = name.starts_with("lib/");
    ApiReply reply = ApiReply::of(std::string(file.bytes));
    reply.content_type = page_media_type(name);
    reply.headers = {{"Content-Security-Policy", kPagePolicy},
                     {"X-Content-Type-Options", "nosniff"},
                     {"Referrer-Policy", "same-origin"},
                     // So that an upgrade never mixes old files of ours with new.
                     {"Cache-Control", is_library ? "max-age=3600" : "no-cache"}};
    if (is_library) reply.headers.emplace_back("Content-Encoding", "gzip");
    return reply;
  }
  throw ApiError(404, "The page has no such file.", {.code = "unknown_url"});
}

constexpr auto kPageRoutes = std::to_array<Route>({
    {"GET", "/", Guard::none, Lane::probe, answer_page},
    {"GET", kPagePathPrefix, Guard::none, Lane::probe, answer_page},
});

}  // namespace

const Route* find_page_route(std::string_view path) {
  for (const Route& route : kPageRoutes) {
    if (route.matches(path)) return &route;
  }
  return nullptr;
}

}  // namespace tokenmill
