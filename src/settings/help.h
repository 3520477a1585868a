#pragma once

#include <string>
#include <string_view>

#include "settings/flags.h"

namespace tokenmill {

/// What `tokenmill NAME --help` prints.
std::string command_help(std::string_view name, std::string_view summary, const Flags& flags);

}  // namespace tokenmill
