// Reads the requests of Anthropic's Messages API. It needs no model.
#pragma once

#include "base/json_fwd.h"
#include "service/call.h"
#include "service/request.h"

namespace tokenmill::anthropic {

/// How a request wants its reply written.
struct ReplyOptions {
  bool stream = false;
  bool shows_thinking = true;
  std::optional<int> max_tokens;  ///< As it was asked for.
};

struct ParsedRequest {
  CompletionRequest request;
  ReplyOptions reply;
  Omissions omissions;
};

/// Throws UsageError or a 400.
/// Images in tools' results are left out unless the model `takes_images`.
ParsedRequest parse_request(const Json& body, bool takes_images = false);

}  // namespace tokenmill::anthropic
