// Reads the requests of Ollama's API. It needs no model.
#pragma once

#include <optional>
#include <vector>

#include "api/fields.h"
#include "service/call.h"
#include "service/pooling.h"
#include "service/request.h"

namespace tokenmill::ollama {

// All throw UsageError or a 400. As in Ollama, a field that it does not have is ignored.

/// In seconds. Negative is for good.
std::optional<double> read_keep_alive(Fields& fields);

/// `fields` has at least one message.
CompletionRequest parse_chat(Fields& fields, Omissions& omissions);

struct ParsedGeneration {
  CompletionRequest request;
  std::vector<TokenId> context;  ///< What an earlier reply gave, to go before the prompt.
  bool returns_context = false;
};

/// A model that `has_template` reads the prompt as a user's message, unless it is raw.
ParsedGeneration parse_generation(Fields& fields, bool has_template, Omissions& omissions);

/// There may be no inputs. The `legacy` route takes one `prompt`.
EmbeddingRequest parse_embedding(Fields& fields, bool legacy, Omissions& omissions);

}  // namespace tokenmill::ollama
