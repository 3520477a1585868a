// Qwen's XML form of a tool's arguments writes a string bare, and anything else as JSON.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace tokenmill::grammar {

inline constexpr std::string_view kParameterOpener = "<parameter=";
inline constexpr std::string_view kParameterCloser = "</parameter>";

/// The properties that are written bare, each with whether it may also be null.
using BareParameters = std::map<std::string, bool, std::less<>>;

/// Those of `schema` that can only be a string or null. It passes over what it cannot read.
BareParameters bare_parameters(const Json& schema);

}  // namespace tokenmill::grammar
