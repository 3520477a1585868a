#include "api/common/images.h"

#include <utility>

#include "api/common/data_url.h"
#include "base/base64.h"
#include "base/strings.h"
#include "service/service.h"

namespace tokenmill {
namespace {

ImageInput image_of(std::optional<std::string> bytes, std::string field, std::string_view form) {
  if (!bytes) refuse_field(field, fmt::format("is not {}", form));
  if (bytes->empty()) refuse_field(field, "holds no image");
  return {.bytes = std::make_shared<const std::string>(std::move(*bytes)),
          .field = std::move(field)};
}

}  // namespace

ImageInput image_from_url(std::string_view url, std::string field) {
  constexpr std::string_view kForm = "a URL such as data:image/png;base64,... with valid base64";
  if (is_data_url(url)) return image_of(decode_data_url(url), std::move(field), kForm);
  if (url.find(':') == std::string_view::npos) refuse_field(field, fmt::format("is not {}", kForm));
  return {.url = std::string(trimmed(url)), .field = std::move(field)};
}

ImageInput image_from_base64(std::string_view text, std::string field) {
  if (is_data_url(text)) return image_from_url(text, std::move(field));
  return image_of(decode_base64(text), std::move(field), "valid base64");
}

ApiReply answer_with_images(
    Service& service, CompletionRequest request, Call& call,
    std::function<std::string(const CompletionRequest&, const Call&)> write) {
  if (!service.must_fetch(request)) return ApiReply::of(write(request, call));
  auto answer = [write = std::move(write)](const CompletionRequest& whole, Call& same) {
    return ApiReply::of(write(whole, same)).parts;
  };
  return {service.media.fetch_then<std::string>(std::move(request), call, std::move(answer))};
}

}  // namespace tokenmill
