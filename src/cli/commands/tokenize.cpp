#include <fmt/ranges.h>

#include "cli/command.h"
#include "cli/standard_input.h"
#include "model/resolve.h"
#include "settings/engine_flags.h"
#include "text/tokenizer.h"

namespace tokenmill {
namespace {

class TokenizeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    add_model_flags(flags, model_, revision_).required();
    flags.add("plain", plain_, "Neither add nor parse special tokens");
  }

  void run() override {
    const auto tokenizer = Tokenizer::load(resolve_model(model_, revision_, ModelParts::text));
    const std::string text = read_standard_input(kMaxTextBytes);
    const auto tokens = tokenizer->encode(text, {.add_special = !plain_, .parse_special = !plain_});
    fmt::print("[{}]\n", fmt::join(tokens, ", "));
  }

 private:
  static constexpr size_t kMaxTextBytes = size_t{256} << 20;

  std::string model_;
  std::string revision_ = "main";
  bool plain_ = false;
};

const Registration<TokenizeCommand> kTokenize("tokenize",
                                              "Turn standard input into a JSON array of token ids");

}  // namespace
}  // namespace tokenmill
