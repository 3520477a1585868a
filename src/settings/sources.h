#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "settings/flags.h"

namespace tokenmill {

/// What one source says about one flag.
struct Assignment {
  std::string origin;  ///< For messages: "--port", "TOKENMILL_PORT" or "serve.yaml:3: port".
  std::vector<std::string> values;
};

/// By flag name.
using Assignments = std::map<std::string, Assignment>;

/// The names of every command's flags. A file may hold those that the running command lacks.
struct SharedKeys {
  std::set<std::string> own;
  std::set<std::string> foreign;
};

Assignments read_command_line(const Flags& flags, const std::vector<std::string>& arguments);
Assignments read_variables(const Flags& flags);
Assignments read_config_file(Flags& flags, const std::filesystem::path& path,
                             const SharedKeys& shared);

/// Throws UsageError for a TOKENMILL_ variable that nothing reads, as a mistyped one for a key.
void refuse_unknown_variables(const SharedKeys& keys);

/// "true" or "false" for the opposite of a switch's value. Errors start with `origin`.
std::string negated_switch(const std::string& text, const std::string& origin);

}  // namespace tokenmill
