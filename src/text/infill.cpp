#include "text/infill.h"

#include <algorithm>
#include <initializer_list>

namespace tokenmill {

// Those of Qwen, StarCoder, Granite, DeepSeek, Code Llama, GLM, Falcon and PLaMo.
void InfillTokens::recognize(std::string_view spelling, TokenId token) {
  const auto take = [&](std::optional<TokenId>& part, std::initializer_list<std::string_view> all) {
    if (!part && std::ranges::count(all, spelling) > 0) part = token;
  };
  if (spelling.starts_with("▁")) spelling.remove_prefix(std::string_view("▁").size());
  take(prefix, {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>",
                "<|code_prefix|>", "<|prefix|>", "<|plamo:fim_prefix|>"});
  take(suffix, {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>",
                "<|code_suffix|>", "<|suffix|>", "<|plamo:fim_suffix|>"});
  take(middle, {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>",
                "<|code_middle|>", "<|middle|>", "<|plamo:fim_middle|>"});
  take(repository, {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"});
  take(file, {"<|file_sep|>", "<|plamo:file_separator|>"});
  take(padding, {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<EOT>"});
}

}  // namespace tokenmill
