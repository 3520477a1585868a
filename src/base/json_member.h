#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace tokenmill {

/// Null unless `object` is one, and has the member.
inline const Json& json_member(const Json& object, const std::string& name) {
  static const Json kAbsent;
  const auto found = object.find(name);
  return found == object.end() ? kAbsent : *found;
}

/// Empty unless the member is a string.
inline std::string_view json_text(const Json& object, const std::string& name) {
  const auto* text = json_member(object, name).get_ptr<const std::string*>();
  return text != nullptr ? std::string_view(*text) : std::string_view();
}

}  // namespace tokenmill
