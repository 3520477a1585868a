#pragma once

#include <string>

#include "api/anthropic/protocol.h"
#include "api/dialect.h"

namespace tokenmill::anthropic {

/// Submits the request, and writes its events or its whole message.
ApiReply start_message(Service& service, CompletionRequest request, const ReplyOptions& options,
                       std::string id, Call& call);

std::string write_error(const ApiError& error);

}  // namespace tokenmill::anthropic
