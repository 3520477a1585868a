#include "service/infill_prompt.h"

#include <algorithm>

#include "base/error.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

class InfillPrompt {
 public:
  InfillPrompt(const Tokenizer& tokenizer, const EncodeLimits& limits)
      : tokenizer_(tokenizer), limits_(limits) {
    const InfillTokens all = tokenizer.infill_tokens();
    for (const auto& marker :
         {all.prefix, all.suffix, all.middle, all.repository, all.file, all.padding}) {
      if (marker && !tokenizer.is_special(*marker)) markers_.push_back(*marker);
    }
  }

  void add(TokenId token) {
    tokens.push_back(token);
    if (tokens.size() > limits_.tokens) throw TooManyTokens(limits_.tokens);
  }

  void add(std::string_view text) {
    for (const TokenId token : encode(text)) {
      if (std::ranges::count(markers_, token) == 0) {
        add(token);
        continue;
      }
      const std::string_view spelling = tokenizer_.token_bytes(token);
      for (const TokenId part : encode(spelling.substr(0, 1))) add(part);
      for (const TokenId part : encode(spelling.substr(1))) add(part);
    }
  }

  std::vector<TokenId> tokens;

 private:
  std::vector<TokenId> encode(std::string_view text) const {
    return tokenizer_.encode(text,
                             {.add_special = false, .parse_special = false, .limits = limits_});
  }

  const Tokenizer& tokenizer_;
  const EncodeLimits& limits_;
  std::vector<TokenId> markers_;  ///< Those that are read in any text, as Qwen's are.
};

}  // namespace

std::vector<TokenId> encode_infill(const Tokenizer& tokenizer, const InfillInput& input,
                                   const EncodeLimits& limits) {
  const InfillTokens markers = tokenizer.infill_tokens();
  if (!markers.prefix || !markers.suffix || !markers.middle) {
    refuse_field("suffix", "cannot be used: this model has no fill-in-the-middle tokens");
  }
  InfillPrompt prompt(tokenizer, limits);
  const std::vector<TokenId> around = tokenizer.encode("");
  if (!around.empty() && around[0] == tokenizer.bos()) prompt.add(around[0]);

  // The layout of a repository in Qwen2.5-Coder's training. The request names neither it nor the
  // file with the gap.
  const auto start_file = [&](const std::string& name) {
    if (markers.file) prompt.add(*markers.file);
    prompt.add(markers.file ? name + "\n" : "\n\n" + name + "\n");
  };
  if (!input.files.empty() && markers.repository) {
    prompt.add(*markers.repository);
    prompt.add("project\n");
  }
  for (const auto& [name, text] : input.files) {
    start_file(name);
    prompt.add(text);
  }
  if (!input.files.empty() && markers.file) start_file("file");

  prompt.add(*markers.prefix);
  prompt.add(input.prefix + input.middle);
  prompt.add(*markers.suffix);
  prompt.add(input.suffix);
  prompt.add(*markers.middle);
  return std::move(prompt.tokens);
}

}  // namespace tokenmill
