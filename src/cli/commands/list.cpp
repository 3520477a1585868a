#include <fmt/core.h>

#include <algorithm>

#include "api/json_writer.h"
#include "cli/chat/printable.h"
#include "cli/command.h"
#include "engine/sizing.h"
#include "model/local_models.h"

namespace tokenmill {
namespace {

class ListCommand final : public Command {
 public:
  void declare(Flags& flags) override { flags.add("json", json_, "Print the list as JSON"); }

  void run() override {
    const std::vector<LocalModel> models = local_models();
    json_ ? print_json(models) : print_table(models);
  }

 private:
  static void print_json(const std::vector<LocalModel>& models) {
    std::string text;
    JsonWriter json(text);
    json.begin_array();
    for (const LocalModel& model : models) {
      json.begin_object().field("name", model.name).field("path", model.path.string());
      json.field("task", task_name(model.task)).field("bytes", model.bytes).end_object();
    }
    json.end_array();
    fmt::print("{}\n", text);
  }

  static void print_table(const std::vector<LocalModel>& models) {
    size_t width = 0;
    for (const LocalModel& model : models) width = std::max(width, model.name.size());
    fmt::print("{:<{}}  {:>10}  TASK\n", "NAME", width, "SIZE");
    for (const LocalModel& model : models) {
      fmt::print("{:<{}}  {:>10}  {}\n", printable_text(model.name), width,
                 describe_bytes(model.bytes), task_name(model.task));
    }
  }

  bool json_ = false;
};

const Registration<ListCommand> kList("list", "List the models on this machine");

}  // namespace
}  // namespace tokenmill
