#include "settings/help.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace tokenmill {
namespace {

constexpr size_t kHelpIndent = 36;
constexpr size_t kHelpWidth = 100;

std::string flag_synopsis(const Flag& flag) {
  std::string text = flag.is_positional ? flag.value_name + ", " : "";
  if (!flag.short_name.empty()) text += "-" + flag.short_name + ", ";
  if (flag.arity == Flag::Arity::none) {
    return text + (flag.default_text.empty() ? "--" : "--[no-]") + flag.name;
  }
  return fmt::format("{}--{} {}{}", text, flag.name, flag.value_name,
                     flag.arity == Flag::Arity::many ? "..." : "");
}

std::string flag_help(const Flag& flag) {
  std::string description = flag.help;
  if (!flag.default_text.empty() && !flag.is_secret) {
    description += " (default: " + flag.default_text + ")";
  }
  std::string text;
  std::string line = "  " + flag_synopsis(flag);
  const auto end_line = [&] { text += std::exchange(line, "") + '\n'; };
  if (line.size() + 1 > kHelpIndent) end_line();
  for (size_t start = 0; start < description.size();) {
    const size_t end = std::min(description.find(' ', start), description.size());
    if (line.size() > kHelpIndent && line.size() + 1 + end - start > kHelpWidth) end_line();
    line.resize(std::max(line.size(), kHelpIndent) + 1, ' ');
    line += description.substr(start, end - start);
    start = end + 1;
  }
  end_line();
  return text;
}

}  // namespace

std::string command_help(std::string_view name, std::string_view summary, const Flags& flags) {
  std::string text = fmt::format("{}.\n\nUsage: tokenmill {}", summary, name);
  std::vector<std::string> groups;
  for (const Flag& flag : flags.all()) {
    if (flag.is_positional) {
      text += flag.is_required ? " " + flag.value_name : " [" + flag.value_name + "]";
    }
    if (!flag.foreign && std::find(groups.begin(), groups.end(), flag.group) == groups.end()) {
      groups.push_back(flag.group);
    }
  }
  text += " [FLAGS]\n";
  for (const std::string& group : groups) {
    text += "\n" + group + ":\n";
    for (const Flag& flag : flags.all()) {
      if (!flag.foreign && flag.group == group) text += flag_help(flag);
    }
  }
  return text +
         "\nA flag such as --log-level can also be a variable (TOKENMILL_LOG_LEVEL) or a key of "
         "the --config\nfile. A flag overrides a variable, and a variable the file.\n";
}

}  // namespace tokenmill
