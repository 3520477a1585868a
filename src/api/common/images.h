#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "api/dialect.h"
#include "service/request.h"

namespace tokenmill {

// Both throw a 400 about `field`.

/// A data URL is decoded, and any other is left for the service to fetch.
ImageInput image_from_url(std::string_view url, std::string field);
ImageInput image_from_base64(std::string_view text, std::string field);

/// The call's deposit took all of its body for text. This lowers it, or one photo that is counted
/// or refused would cost a key minutes of its rate.
void discount_images(Service& service, const ApiRequest& given, const CompletionRequest& request,
                     Call& call);

/// For a route that submits nothing: the JSON that `write` makes of a request with all its images.
ApiReply answer_with_images(
    Service& service, CompletionRequest request, Call& call,
    std::function<std::string(const CompletionRequest&, const Call&)> write);

}  // namespace tokenmill
