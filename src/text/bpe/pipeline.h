#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "text/bpe/added_tokens.h"
#include "text/bpe/normalizer.h"
#include "text/bpe/pre_tokenizer.h"
#include "text/bpe/spelling.h"
#include "text/bpe/word_model.h"
#include "text/tokenizer.h"

namespace tokenmill {
class GgufFile;
}  // namespace tokenmill

namespace tokenmill::bpe {

/// A tokenizer's stages in the order that text passes them, whichever file described them.
struct Pipeline {
  std::vector<AddedToken> added_tokens;
  std::vector<Normalizer> normalizers;
  Normalizer charsmap;  ///< Also among those, if there is one.
  std::vector<PreTokenizer> pre_tokenizers;
  WordRules rules;
  Framing framing;
  Spelling spelling;
  std::optional<TokenId> bos;
  std::optional<TokenId> eos;
  InfillTokens infill;  ///< Those that the file names. The rest are known by their spelling.
};

/// From the text of tokenizer.json.
Pipeline read_json_pipeline(std::string_view text);

/// From the text of Kimi's tiktoken.model, which leaves the splitting rule to the model's code.
Pipeline read_tiktoken_pipeline(std::string_view text);

/// Adds what tokenizer_config.json and special_tokens_map.json in `folder` say.
void apply_tokenizer_config(const std::filesystem::path& folder, Pipeline& pipeline);

Pipeline read_gguf_pipeline(const GgufFile& file);

std::shared_ptr<const Tokenizer> make_tokenizer(Pipeline pipeline);

}  // namespace tokenmill::bpe
