#include "formats/damage.h"

#include <algorithm>

#include "base/strings.h"

namespace tokenmill {

void reject_placeholder(const std::filesystem::path& path, std::span<const std::byte> contents) {
  if (contents.empty()) fail("{} is empty; download it again", path.string());
  std::string start = lowercase(as_text(contents).substr(0, 256));
  start.erase(0, start.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  if (start.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
         path.string());
  }
  for (const std::string_view tag : {"<!doctype", "<html", "<head", "<body", "<?xml"}) {
    if (start.starts_with(tag)) {
      fail("{} is an HTML page, not a model file; download the file itself", path.string());
    }
  }
}

void fail_truncated(const std::filesystem::path& path, size_t has, size_t needs) {
  fail<TruncatedError>("{} is truncated: it has {} bytes and needs at least {}; download it again",
                       path.string(), has, needs);
}

std::string quoted_name(std::string_view name) {
  constexpr size_t kMaxShown = 100;
  std::string shown(name.substr(0, kMaxShown));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return fmt::format("'{}{}'", shown, name.size() > kMaxShown ? "..." : "");
}

}  // namespace tokenmill
