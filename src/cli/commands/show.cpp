#include <fmt/core.h>

#include "cli/chat/printable.h"
#include "cli/command.h"
#include "engine/sizing.h"
#include "model/checkpoint/checkpoint.h"
#include "model/cost.h"
#include "model/local_models.h"
#include "model/resolve.h"
#include "settings/engine_flags.h"

namespace tokenmill {
namespace {

class ShowCommand final : public Command {
 public:
  void declare(Flags& flags) override { add_model_flags(flags, model_, revision_).required(); }

  void run() override {
    const LocalModel model = inspect_model(model_, find_local_model(model_, revision_));
    print("path", model.path.string());
    print("task", task_name(model.task));
    print("size", describe_bytes(model.bytes));
    if (model.task != Task::generate) return;
    const ModelConfig config = read_model_config(model.path);
    const ModelCost cost = model_cost(config, Quantization::none, KvType::f16);
    print("architecture", config.architecture);
    print("parameters", fmt::format("{:.3g}B", cost.parameters / 1e9));
    if (config.experts.count > 0)
      print("active", fmt::format("{:.3g}B", cost.active_parameters / 1e9));
    print("weights",
          config.quantization ? config.quantization->method : info(config.weight_type).name);
    print("context", std::to_string(config.max_positions));
  }

 private:
  static void print(std::string_view label, std::string_view value) {
    fmt::print("{:<14}{}\n", label, printable_text(value));
  }

  std::string model_;
  std::string revision_ = "main";
};

const Registration<ShowCommand> kShow("show", "Describe a model that is on this machine");

}  // namespace
}  // namespace tokenmill
