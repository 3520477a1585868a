#include "api/common/images.h"

#include <algorithm>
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

void discount_images(Service& service, const ApiRequest& given, const CompletionRequest& request,
                     Call& call) {
  // A photo has about this many times the bytes of a text with as many tokens.
  constexpr size_t kImageBytesPerTextByte = 1024;
  if (!request.chat || call.deposit == 0) return;
  size_t base64_bytes = 0;
  for (const ImageInput& image : request.chat->images) {
    const bool is_recalled = image.field.starts_with("previous_response_id");
    if (image.bytes && !is_recalled) base64_bytes += image.bytes->size() / 3 * 4;
  }
  const size_t text_bytes = given.body.size() - std::min(given.body.size(), base64_bytes);
  call.deposit = service.admission.lower_deposit(
      call.tenant, call.deposit, text_bytes + base64_bytes / kImageBytesPerTextByte, steady_now());
}

ApiReply answer_with_images(
    Service& service, CompletionRequest request, Call& call,
    std::function<std::string(const CompletionRequest&, const Call&)> write) {
  if (!service.must_fetch(request, call)) return ApiReply::of(write(request, call));
  auto answer = [write = std::move(write)](const CompletionRequest& whole, Call& same) {
    return ApiReply::of(write(whole, same)).parts;
  };
  return {service.media.fetch_then<std::string>(std::move(request), call, std::move(answer))};
}

}  // namespace tokenmill
