// Some forms of a tool's arguments write a string bare, and anything else as JSON.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace tokenmill::grammar {

inline constexpr std::string_view kParameterOpener = "<parameter=";
inline constexpr std::string_view kParameterCloser = "</parameter>";

/// The text around each argument in such a form.
struct ParameterSpelling {
  std::string_view before_name = kParameterOpener;
  std::string_view after_name = ">\n";
  std::string_view after_value = "\n</parameter>\n";
  std::string_view string_closer = kParameterCloser;  ///< If empty, strings too are JSON.
  std::string_view string_quote;                      ///< On both sides of a bare string.
  std::string_view separator;
};

/// The properties that are written bare, each with whether it may also be null.
using BareParameters = std::map<std::string, bool, std::less<>>;

/// Those of `schema` that can only be a string or null. It passes over what it cannot read.
BareParameters bare_parameters(const Json& schema);

}  // namespace tokenmill::grammar
