#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "cli/chat/dialogue.h"
#include "cli/chat/image_file.h"
#include "cli/chat/printed_answer.h"
#include "cli/chat/terminal_chat.h"
#include "cli/command.h"
#include "cli/ranks.h"
#include "cli/standard_input.h"
#include "settings/engine_flags.h"
#include "settings/media_flags.h"

namespace tokenmill {
namespace {

class RunCommand final : public Command {
  void declare(Flags& flags) override {
    flags
        .add("image", image_files_,
             "Pictures to go with the prompt, or with a chat's first message")
        .value("FILE");
    flags.add("system", settings_.system, "A system message, for a model with a chat template")
        .value("TEXT");
    flags.add("history", settings_.keep_history, "Keep what is typed in a chat for later chats");
    settings_.declare_sampling(flags);
    add_engine_flags(flags, options_).required();
    // After the model, as positional flags take their words in this order.
    flags.add("prompt,p", prompt_, "Answer this, with any piped input after it, and exit")
        .positional()
        .value("PROMPT");
    add_media_flags(flags, generation_.media);
    add_template_kwargs_flag(flags, generation_);
  }

  void run() override {
    join_ranks(options_);
    prompt_ = with_piped_input(prompt_);
    std::vector<ImageInput> images;
    images.reserve(image_files_.size());
    for (const std::string& file : image_files_)
      images.push_back(read_image_file(file, generation_.media));
    ServiceOptions options = ServiceOptions::local({.runtime = options_}, generation_);
    options.log_versions = false;
    Service service(std::move(options));
    service.load();
    const Runtime& runtime = service.models.find({})->runtime();
    if (settings_.system && runtime.chat_template() == nullptr) {
      fail<UsageError>("--system needs a chat template, and this model has none");
    }
    if (!images.empty()) check_images(service, images);
    if (!prompt_) return chat_in_terminal(service, settings_, std::move(images));
    const Dialogue dialogue{settings_.system};
    const PrintedAnswer answer =
        print_answer(service, settings_.applied_to(dialogue.request(runtime, {*prompt_, images})));
    fmt::print(stderr, "[{}]\n", answer.summary);
  }

  RuntimeOptions options_;
  GenerationOptions generation_;
  ChatSettings settings_;
  std::optional<std::string> prompt_;
  std::vector<std::string> image_files_;
};

const Registration<RunCommand> kRun("run", "Answer one prompt, or chat in the terminal");

}  // namespace
}  // namespace tokenmill
