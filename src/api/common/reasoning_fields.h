#pragma once

#include "api/fields.h"
#include "service/request.h"

namespace tokenmill {

/// Reads whether, how hard and how long the model reasons, in every API's spelling. `request` has
/// its chat. Returns false if the reply is to leave the reasoning out.
bool read_reasoning_fields(Fields& fields, CompletionRequest& request);

/// Sets the effort, if the member `name` gives one.
void read_reasoning_effort(Fields& fields, std::string_view name, ChatInput& chat);

}  // namespace tokenmill
