#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tokenmill {

/// Null if no candidate is near. Case counts for nothing in `wrong`, and '_' stands for '-'.
const std::string* nearest_name(std::string_view wrong, const std::vector<std::string>& candidates);

/// "; did you mean 'NEAREST'?", or nothing if no candidate is near.
std::string suggestion(std::string_view wrong, const std::vector<std::string>& candidates);

}  // namespace tokenmill
