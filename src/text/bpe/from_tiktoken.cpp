#include "base/strings.h"
#include "text/bpe/pipeline.h"
#include "text/bpe/split_rules.h"

namespace tokenmill::bpe {
namespace {

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  unsigned bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return {};
    bits = bits << 6 | static_cast<unsigned>(value);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count & 0xFF);
  }
  return bytes;
}

}  // namespace

Pipeline read_tiktoken_pipeline(std::string_view text) {
  Pipeline pipeline;
  StringTable pieces;
  while (!(text = trimmed(text)).empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    const std::string bytes = from_base64(line.substr(0, line.find(' ')));
    if (bytes.empty() || !line.ends_with(fmt::format(" {}", pieces.size()))) {
      fail("line {} is not a token in base64 and its rank", pieces.size() + 1);
    }
    if (pieces.size() == kMaxTokens) fail("its tokens are over the limit of {}", kMaxTokens);
    pipeline.rules.scores.push_back(-static_cast<float>(pieces.size()));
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
