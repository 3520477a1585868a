#pragma once

#include <string>

#include "api/openai/protocol.h"
#include "service/call.h"

namespace tokenmill {

/// Writes a completion's events as chunks, or as one whole reply. Both take the same path, and
/// differ only in when a choice's output is written.
StreamPtr<std::string> write_completion(StreamPtr<Event> events, const ReplyOptions& options,
                                        Call& call);

std::string write_openai_error(const ApiError& error);

}  // namespace tokenmill
