// Reads the requests of OpenAI's Responses API. It needs no model.
#pragma once

#include <string>
#include <vector>

#include "api/common/toolbox.h"
#include "service/request.h"
#include "service/response_store.h"

namespace tokenmill::responses {

/// How a request wants its reply written and kept.
struct ReplyOptions {
  bool stream = false;
  bool store = true;
  bool shows_reasoning = true;
  bool packs_reasoning = false;
  std::vector<ToolName> tools;
  std::string model;  ///< For a response that fails before any model answers.
  /// The turn so far: its predecessor, its input, and as one field the settings that replies
  /// repeat.
  StoredResponse turn;
};

struct ParsedRequest {
  CompletionRequest request;
  ReplyOptions reply;
  Omissions omissions;
};

/// Earlier turns come from the tenant's part of `store`. Throws UsageError or a 400. Images in
/// tools' outputs are left out unless the model `takes_images`.
ParsedRequest parse_request(const Json& body, ResponseStore& store, int tenant,
                            bool takes_images = false);

}  // namespace tokenmill::responses
