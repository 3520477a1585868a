#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tokenmill {

std::string without_latest_tag(std::string_view name);

/// The one of `listed` that `wanted` means: itself in any case, with or without the tag "latest",
/// or by any of the hub's spellings in model_name.h. It reads no file.
std::optional<std::string> match_listed_name(const std::string& wanted,
                                             const std::vector<std::string>& listed);

/// The same among things that have a `name`. Null if there is none.
template <typename Named>
const Named* find_listed(const std::string& wanted, const std::vector<Named>& listed) {
  std::vector<std::string> names;
  names.reserve(listed.size());
  for (const Named& each : listed) names.push_back(each.name);
  const std::optional<std::string> match = match_listed_name(wanted, names);
  return match ? &*std::ranges::find(listed, *match, &Named::name) : nullptr;
}

}  // namespace tokenmill
