#include "cli/command.h"

#include <cstdio>
#include <iostream>
#include <map>
#include <new>

#include "base/error.h"
#include "cli/chat/printable.h"
#include "cli/distill.h"
#include "settings/help.h"
#include "settings/names.h"
#include "settings/settings.h"

namespace tokenmill {
namespace {

struct CommandEntry {
  std::string_view summary;
  CommandFactory make;
};

std::map<std::string_view, CommandEntry>& command_table() {
  static std::map<std::string_view, CommandEntry> table;
  return table;
}

std::string program_help() {
  std::string text =
      "Fast, exact inference for language models.\n\n"
      "Usage: tokenmill COMMAND [FLAGS]\n\nCommands:\n";
  for (const auto& [name, entry] : command_table()) {
    text += fmt::format("  {:<10} {}\n", name, entry.summary);
  }
  return text +
         "\n'tokenmill distill' trains a draft head or a smaller model, with the Python package.\n"
         "\n'tokenmill COMMAND --help' lists a command's flags; 'tokenmill --version' prints the "
         "version.\n";
}

/// One configuration file can serve every command, so each has to know the others' flags.
SharedKeys keys_of_all_commands() {
  SharedKeys keys;
  for_each_command([&](std::string_view, std::string_view, Flags& flags) {
    for (const Flag& flag : flags.all()) (flag.foreign ? keys.foreign : keys.own).insert(flag.name);
  });
  return keys;
}

void run_command(const std::string& name, const std::vector<std::string>& arguments) {
  if (name == "distill") run_distill(arguments);
  const auto found = command_table().find(name);
  if (found == command_table().end()) {
    std::vector<std::string> names;
    for (const auto& [known, entry] : command_table()) names.emplace_back(known);
    fail<UsageError>("unknown command '{}'{} (see 'tokenmill --help')", leading_name(name),
                     suggestion(leading_name(name), names));
  }
  const auto command = found->second.make();
  Flags flags;
  command->declare(flags);
  const SharedKeys keys = keys_of_all_commands();
  if (apply_settings(flags, arguments, keys) == Intent::help) {
    fmt::print("{}", command_help(name, found->second.summary, flags));
  } else {
    refuse_unknown_variables(keys);
    command->run();
  }
}

void dispatch(const std::vector<std::string>& arguments) {
  if (arguments.empty()) fail<UsageError>("a command is needed\n\n{}", program_help());
  const std::string& first = arguments.front();
  if (first == "--version" || first == "-v") {
    fmt::print("tokenmill {}\n", TOKENMILL_VERSION);
  } else if (first == "help" && arguments.size() > 1) {
    run_command(arguments[1], {"--help"});
  } else if (first == "help" || first == "--help" || first == "-h") {
    fmt::print("{}", program_help());
  } else {
    run_command(first, {arguments.begin() + 1, arguments.end()});
  }
  if (!std::cout.flush() || std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    fail("cannot write to standard output");
  }
}

/// A message may quote a model's files, which must not command the terminal either.
int report_failure(const char* message, int status) {
  std::fprintf(stderr, "tokenmill: %s\n", printable_text(message).c_str());
  return status;
}

}  // namespace

void register_command(std::string_view name, std::string_view summary, CommandFactory make) {
  command_table()[name] = {summary, make};
}

void for_each_command(const CommandVisitor& visit) {
  for (const auto& [name, entry] : command_table()) {
    const auto command = entry.make();
    Flags flags;
    command->declare(flags);
    visit(name, entry.summary, flags);
  }
}

int run_program(const std::vector<std::string>& arguments) {
  try {
    dispatch(arguments);
    return 0;
  } catch (const UsageError& error) {
    return report_failure(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory", 1);
  } catch (const std::exception& error) {
    return report_failure(error.what(), 1);
  }
}

}  // namespace tokenmill
