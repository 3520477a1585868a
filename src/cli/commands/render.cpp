#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "cli/command.h"
#include "cli/standard_input.h"
#include "model/resolve.h"
#include "settings/engine_flags.h"
#include "text/chat_template.h"

namespace tokenmill {
namespace {

class RenderCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    add_model_flags(flags, model_, revision_);
    add_chat_template_flag(flags, source_);
  }

  void run() override {
    if (model_.empty() && !source_) fail<UsageError>("give a MODEL or --chat-template");
    const auto chat_template =
        ChatTemplate::load(model_.empty() ? std::filesystem::path()
                                          : resolve_model(model_, revision_, ModelParts::text),
                           source_);
    if (chat_template == nullptr)
      fail("{} has no chat template; give one with --chat-template", model_);
    const Json request = parse_json(read_standard_input(kMaxRequestBytes), "standard input");
    fmt::print("{}", chat_template->render(request).text);
  }

 private:
  static constexpr size_t kMaxRequestBytes = size_t{64} << 20;

  std::string model_;
  std::string revision_ = "main";
  std::optional<std::string> source_;
};

const Registration<RenderCommand> kRender(
    "render", "Turn a chat request on standard input into the exact prompt text");

}  // namespace
}  // namespace tokenmill
