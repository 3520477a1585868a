#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "settings/flags.h"

namespace tokenmill {

/// A subcommand. Each lives in one file under commands/ and registers itself there:
///
///     class GreetCommand final : public Command {
///       void declare(Flags& flags) override { flags.add("name,n", name_, "Whom to greet"); }
///       void run() override { fmt::print("Hello, {}\n", name_); }
///       std::string name_ = "world";
///     };
///     const Registration<GreetCommand> kGreet("greet", "Say hello");
class Command {
 public:
  virtual ~Command() = default;

  /// Binds flags to members and does nothing else: it is also called when another command runs.
  virtual void declare(Flags& flags) = 0;

  /// Throws UsageError for exit status 2 and anything else for 1.
  virtual void run() = 0;
};

using CommandFactory = std::unique_ptr<Command> (*)();

void register_command(std::string_view name, std::string_view summary, CommandFactory make);

template <typename Derived>
struct Registration {
  Registration(std::string_view name, std::string_view summary) {
    register_command(name, summary,
                     []() -> std::unique_ptr<Command> { return std::make_unique<Derived>(); });
  }
};

using CommandVisitor =
    std::function<void(std::string_view name, std::string_view summary, Flags& flags)>;

/// Visits the registered commands in the order of their names, each with the flags it declares.
void for_each_command(const CommandVisitor& visit);

/// Runs the command that the first argument names, and returns the exit status.
int run_program(const std::vector<std::string>& arguments);

}  // namespace tokenmill
