#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/strings.h"
#include "base/suggestion.h"

namespace tokenmill {

/// The items between separators, trimmed.
std::vector<std::string> split_list(std::string_view text, char separator);

/// A flag's name as it is declared: Max_Model_Len becomes max-model-len.
std::string canonical_name(std::string_view name);

/// max-model-len becomes TOKENMILL_MAX_MODEL_LEN.
std::string variable_name(std::string_view name);

/// The name that `text` starts with. What follows it may be a secret, so messages leave it out.
std::string_view leading_name(std::string_view text);

}  // namespace tokenmill
