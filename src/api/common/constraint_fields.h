#pragma once

#include <string_view>

#include "api/fields.h"
#include "service/request.h"

namespace tokenmill {

/// Reads a format as any of OpenAI's, Anthropic's and llama.cpp's APIs spell it. `field` names it.
void read_output_format(const Json& format, std::string_view field, CompletionParams& params);

/// Reads vLLM's `structured_outputs` and `guided_` fields.
void read_guided_fields(Fields& fields, CompletionParams& params);

}  // namespace tokenmill
