#include "cli/chat/image_file.h"

#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "media/image/image.h"

namespace tokenmill {

ImageInput read_image_file(const std::filesystem::path& path, const MediaOptions& limits) {
  ImageInput image{.field = path.string()};
  try {
    image.bytes = std::make_shared<const std::string>(read_file(path, limits.max_image_bytes));
    read_image_header(*image.bytes, {limits.max_image_bytes, limits.max_image_pixels});
  } catch (const Error& error) {
    fail<UsageError>("{}{}", image.bytes ? image.field + ": " : "", error.what());
  }
  return image;
}

std::filesystem::path typed_path(std::string_view text) {
  if (std::error_code ignored; std::filesystem::exists(text, ignored)) return text;
  std::string path;
  if (const char* home = std::getenv("HOME"); home != nullptr && text.starts_with("~/")) {
    path = home;
    text.remove_prefix(1);
  }
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\' && quote != '\'' && at + 1 < text.size()) {
      path += text[++at];
    } else if (quote == 0 && (text[at] == '\'' || text[at] == '"')) {
      quote = text[at];
    } else if (text[at] == quote) {
      quote = 0;
    } else {
      path += text[at];
    }
  }
  return path;
}

}  // namespace tokenmill
