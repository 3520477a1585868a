#include "base/base64.h"
#include "base/strings.h"
#include "text/bpe/pipeline.h"
#include "text/bpe/split_rules.h"

namespace tokenmill::bpe {

Pipeline read_tiktoken_pipeline(std::string_view text) {
  Pipeline pipeline;
  StringTable pieces;
  while (!(text = trimmed(text)).empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    const std::string bytes = decode_base64(line.substr(0, line.find(' '))).value_or("");
    if (bytes.empty() || !line.ends_with(fmt::format(" {}", pieces.size()))) {
      fail("line {} is not a token in base64 and its rank", pieces.size() + 1);
    }
    if (pieces.size() == kMaxTokens) fail("its tokens are over the limit of {}", kMaxTokens);
    pipeline.rules.scores.push_back(-static_cast<double>(pieces.size()));
    pieces.push_back(to_byte_level(bytes));
  }
  if (pieces.size() == 0) fail("it has no tokens");
  pipeline.rules.vocabulary = Vocabulary(std::move(pieces));
  pipeline.rules.ignore_merges = true;
  for (const std::string_view pattern : find_split_rule("kimi-k2").patterns) {
    pipeline.pre_tokenizers.push_back(split_words(Pattern::regex(pattern)));
  }
  pipeline.pre_tokenizers.push_back(spell_byte_level());
  pipeline.spelling.byte_level = true;
  return pipeline;
}

}  // namespace tokenmill::bpe
