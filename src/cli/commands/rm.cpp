#include <fmt/core.h>
#include <unistd.h>

#include <iostream>

#include "base/error.h"
#include "base/strings.h"
#include "cli/chat/printable.h"
#include "cli/command.h"
#include "engine/sizing.h"
#include "model/local_models.h"

namespace tokenmill {
namespace {

class RemoveCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_ = &flags;
    flags.add("model", model_, "A name that 'tokenmill list' shows, or a short name")
        .positional()
        .required()
        .value("MODEL");
    flags.add("yes,y", yes_, "Do not ask first");
  }

  void run() override {
    // A file or a variable that names the model to serve must not choose the one to delete.
    for (const auto& [name, typed] : {std::pair("model", "MODEL"), std::pair("yes", "--yes")}) {
      const Flag& flag = *flags_->find(name);
      if (flag.given && flag.origin != typed && flag.origin != "--" + flag.name) {
        fail<UsageError>("rm takes {} only from the command line, not from {}", typed, flag.origin);
      }
    }
    const Removal removal = plan_model_removal(model_);
    const std::string what = printable_text(removal.what);
    const std::string size = describe_bytes(removal.bytes());
    if (!yes_) confirm(what, size);
    for (const std::filesystem::path& path : removal.paths) remove_all(path);
    fmt::print("removed {}, which freed {}\n", what, size);
  }

 private:
  static void confirm(const std::string& what, const std::string& size) {
    const std::string effect = fmt::format(
        "removing {} frees {}, and takes it from other programs that use the Hugging Face cache "
        "too",
        what, size);
    if (isatty(STDIN_FILENO) == 0) fail<UsageError>("{}; pass --yes to do that", effect);
    fmt::print(stderr, "tokenmill: {}. Remove it? [y/N] ", effect);
    std::string answer;
    std::getline(std::cin, answer);
    answer = lowercase(trimmed(answer));
    if (answer != "y" && answer != "yes") fail("nothing was removed");
  }

  Flags* flags_ = nullptr;
  std::string model_;
  bool yes_ = false;
};

const Registration<RemoveCommand> kRemove("rm", "Remove a downloaded model");

}  // namespace
}  // namespace tokenmill
