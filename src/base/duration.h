#pragma once

#include <optional>
#include <string_view>

namespace tokenmill {

/// The seconds in "90", "-1", "1.5h" or "1h30m", with Go's units from ns to h. Empty if it is none
/// of these.
std::optional<double> parse_duration(std::string_view text);

}  // namespace tokenmill
