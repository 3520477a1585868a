#pragma once

#include <string>

#include "api/dialect.h"
#include "api/responses/protocol.h"

namespace tokenmill::responses {

/// Submits the request. The reply is stored under `id`, if it is wanted, before its end is sent.
ApiReply start_response(Service& service, CompletionRequest request, ReplyOptions options,
                        std::string id, Call& call);

std::string response_object(const StoredResponse& turn);

}  // namespace tokenmill::responses
