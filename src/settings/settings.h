#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "settings/flags.h"
#include "settings/sources.h"

namespace tokenmill {

enum class Intent : uint8_t { run, help };

/// Adds --config, --log-level and --help.
void add_general_flags(Flags& flags);

/// Adds the general flags, then sets each flag from the first source that has it: the arguments,
/// a variable, the configuration file. With --help, nothing is set.
Intent apply_settings(Flags& flags, const std::vector<std::string>& arguments,
                      const SharedKeys& shared = {});

}  // namespace tokenmill
