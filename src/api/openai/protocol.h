// Reads the requests of the OpenAI API. It needs no model.
#pragma once

#include <memory>

#include "api/common/toolbox.h"
#include "api/fields.h"
#include "service/request.h"

namespace tokenmill {

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxSequencesPerRequest = 1024;
inline constexpr int kDefaultCompletionTokens = 16;

/// How a request wants its reply written.
struct ReplyOptions {
  bool include_reasoning = true;
  bool return_token_ids = false;
  bool tokens_as_ids = false;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  std::vector<ToolName> tools;
};

struct ParsedCompletion {
  CompletionRequest request;
  ReplyOptions reply;
  Omissions omissions;
};

/// Throws UsageError or a 400.
ParsedCompletion parse_completion(const std::shared_ptr<const Json>& body, bool chat);

/// Reads the conversation in `body`, which `fields` reads, with its tools and its reasoning.
void read_chat(const std::shared_ptr<const Json>& body, Fields& fields, ParsedCompletion& parsed);

}  // namespace tokenmill
