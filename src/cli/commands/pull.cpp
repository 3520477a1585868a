#include <fmt/core.h>

#include "cli/command.h"
#include "model/resolve.h"
#include "settings/engine_flags.h"

namespace tokenmill {
namespace {

class PullCommand final : public Command {
 public:
  void declare(Flags& flags) override { add_model_flags(flags, model_, revision_).required(); }

  void run() override {
    fmt::print("{}\n", resolve_model(model_, revision_, ModelParts::everything, true).string());
  }

 private:
  std::string model_;
  std::string revision_ = "main";
};

const Registration<PullCommand> kPull("pull", "Download a model, with its drafter if it has one");

}  // namespace
}  // namespace tokenmill
