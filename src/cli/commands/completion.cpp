#include <fmt/core.h>

#include <optional>
#include <vector>

#include "cli/command.h"
#include "cli/shell_completion.h"

namespace tokenmill {
namespace {

class CompletionCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags
        .add_choice("shell", shell_,
                    {{"bash", Shell::bash}, {"zsh", Shell::zsh}, {"fish", Shell::fish}},
                    "The shell to complete in: bash, zsh or fish")
        .positional()
        .required();
  }

  void run() override { fmt::print("{}", completion_script(*shell_)); }

 private:
  std::optional<Shell> shell_;
};

const Registration<CompletionCommand> kCompletion("completion",
                                                  "Print a shell's script for Tab completion");

}  // namespace
}  // namespace tokenmill
