#pragma once

#include <string>

#include "api/dialect.h"
#include "service/events.h"

namespace tokenmill::ollama {

struct ReplyOptions {
  std::string model;  ///< As the request spelt it.
  bool is_chat = false;
  bool streamed = false;
  bool returns_context = false;
};

/// A line for each token that adds anything, and a last one with the counts; or all in one.
ApiReply write_reply(StreamPtr<Event> events, ReplyOptions options, Call& call);

/// For a request with nothing to answer, which only loads or unloads its model.
ApiReply write_empty_reply(const ReplyOptions& options, std::string_view done_reason);

/// The members `total_duration` and `load_duration`.
void write_durations(JsonWriter& json, const Call& call);

std::string write_error(const ApiError& error);

}  // namespace tokenmill::ollama
