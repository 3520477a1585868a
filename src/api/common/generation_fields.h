// The fields that every dialect spells alike, or borrows from vLLM.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "api/fields.h"
#include "service/request.h"

namespace tokenmill {

/// For logit_bias and stop_token_ids, of which every sequence gets a copy.
inline constexpr size_t kMaxTokensInField = 4096;

/// Reads the model, sampling, scheduling and vLLM's constraints. `stop_field` has the stop strings.
CompletionRequest read_generation_fields(Fields& fields, std::string_view stop_field = "stop");

/// Reads the output's limit, of which -1 is none. The last of `names` that is given counts.
void read_max_tokens(Fields& fields, std::initializer_list<std::string_view> names, int least,
                     CompletionRequest& request);

template <typename Target, typename Value>
void assign_if_given(Target& target, std::optional<Value> value) {
  if (value) target = std::move(*value);
}

}  // namespace tokenmill
