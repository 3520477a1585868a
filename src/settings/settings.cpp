#include "settings/settings.h"

#include "base/error.h"
#include "base/log.h"

namespace tokenmill {
namespace {

/// What a shell or a template makes of a variable that is not set must not leave a server open.
void check_secret(std::string_view text, const std::string& origin) {
  if (text.find_first_not_of(", \t\r\n") == std::string_view::npos) {
    fail<UsageError>("{}: is empty", origin);
  }
  if ((text.starts_with("${") && text.ends_with('}')) ||
      (text.starts_with("$(") && text.ends_with(')'))) {
    fail<UsageError>("{}: is the name of a variable, not its value", origin);
  }
}

void assign_flag(Flag& flag, const Assignment& assignment) {
  for (const std::string& text : assignment.values) {
    if (flag.is_secret) check_secret(text, assignment.origin);
    try {
      flag.set(text);
    } catch (const Error& error) {
      const bool quotes_secret =
          flag.is_secret && std::string_view(error.what()).find(text) != std::string_view::npos;
      fail<UsageError>("{}: {}", assignment.origin, quotes_secret ? "not valid" : error.what());
    }
    flag.given = true;
    flag.origin = assignment.origin;
  }
}

/// A list on the command line takes every word up to the next flag.
std::string advice_on_lists(const Assignments& assignments) {
  for (const auto& [name, assignment] : assignments) {
    if (assignment.values.size() < 2 || !assignment.origin.starts_with("--")) continue;
    return fmt::format(". Put it before --{}, which takes several values", name);
  }
  return "";
}

}  // namespace

void add_general_flags(Flags& flags) {
  const auto read_elsewhere = [](const std::string&) {};
  flags.group("General");
  flags.add_custom("config", "YAML file of flags", read_elsewhere).value("FILE");
  Flag& level = flags.add_custom("log-level", "Least level logged", [](const std::string& text) {
    set_log_level(
        static_cast<LogLevel>(Flags::choose(text, {"debug", "info", "warning", "error", "off"})));
  });
  level.value("debug|info|warning|error|off").default_text = "info";
  flags.add_custom("help,h", "Print this help", read_elsewhere).arity = Flag::Arity::none;
}

std::string negated_switch(const std::string& text, const std::string& origin) {
  return read_from(origin, [&] { return parse_switch(text); }) ? "false" : "true";
}

Intent apply_settings(Flags& flags, const std::vector<std::string>& arguments,
                      const SharedKeys& shared) {
  add_general_flags(flags);
  // merge() keeps what is already there, which gives the precedence.
  Assignments assignments = read_command_line(flags, arguments);
  if (assignments.contains("help")) return Intent::help;
  assignments.merge(read_variables(flags));
  if (const auto config = assignments.find("config"); config != assignments.end()) {
    const std::string& path = config->second.values.front();
    if (path.empty()) fail<UsageError>("{}: is empty", config->second.origin);
    assignments.merge(read_config_file(flags, path, shared));
  }

  // First, so that the other flags' notices obey it.
  if (const auto level = assignments.extract("log-level")) {
    assign_flag(*flags.find("log-level"), level.mapped());
  }
  for (Flag& flag : flags.all()) {
    const auto found = assignments.find(flag.name);
    if (found != assignments.end()) assign_flag(flag, found->second);
  }
  for (const Flag& flag : flags.all()) {
    if (!flag.is_required || flag.given) continue;
    fail<UsageError>("{} is required: {}{}",
                     flag.is_positional ? flag.value_name : "--" + flag.name, flag.help,
                     flag.is_positional ? advice_on_lists(assignments) : "");
  }
  return Intent::run;
}

}  // namespace tokenmill
