// The chat page: the files of web/, compiled in.
#include <array>
#include <string_view>

#include "server/routes.h"

namespace tokenmill {
namespace {

struct PageFile {
  std::string_view name;
  std::string_view text;
};

constexpr auto kPageFiles = std::to_array<PageFile>({
#include "page_files.inc"
});

// The page can load from and talk to its own origin only, and no string can become markup.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

const char* page_media_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "text/javascript; charset=utf-8";
}

}  // namespace

std::unique_ptr<Answer> answer_page(Services& /*services*/, Call& call) {
  const std::string name =
      call.path == "/" ? "index.html" : call.path.substr(kPagePathPrefix.size());
  for (const PageFile& file : kPageFiles) {
    if (file.name != name) continue;
    return ready_answer({.content_type = page_media_type(name),
                         .headers = {{"Content-Security-Policy", kPagePolicy},
                                     {"X-Content-Type-Options", "nosniff"},
                                     {"Referrer-Policy", "same-origin"},
                                     // So that an upgrade never mixes old files with new.
                                     {"Cache-Control", "no-cache"}},
                         .body = std::string(file.text)});
  }
  throw ApiError(404, "The page has no such file.", {.code = "unknown_url"});
}

}  // namespace tokenmill
