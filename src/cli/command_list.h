#pragma once

#include <functional>
#include <string_view>

#include "settings/flags.h"

namespace tokenmill {

using CommandVisitor =
    std::function<void(std::string_view name, std::string_view summary, Flags& flags)>;

/// Visits the registered commands in the order of their names, each with the flags it declares.
void for_each_command(const CommandVisitor& visit);

}  // namespace tokenmill
