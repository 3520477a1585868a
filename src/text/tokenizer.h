#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/encode_limits.h"
#include "text/framing.h"
#include "text/infill.h"
#include "text/prompt.h"

namespace tokenmill {

struct EncodeOptions {
  bool add_special = true;    ///< Add what the model puts around a text, such as BOS.
  bool parse_special = true;  ///< Read the spelling of a special token as that token.
  EncodeLimits limits;
  /// Tokens of the text past this many are not wanted, so work stops there.
  std::optional<size_t> keep_first;
};

/// A BPE, WordPiece or Unigram tokenizer. Immutable, so threads may share it.
class Tokenizer {
 public:
  /// Reads a model folder or a GGUF file, which may hold a vocabulary alone.
  static std::shared_ptr<const Tokenizer> load(const std::filesystem::path& model);

  virtual ~Tokenizer() = default;

  /// Bytes that are not UTF-8 are read as U+FFFD.
  virtual std::vector<TokenId> encode(std::string_view text, EncodeOptions options = {}) const = 0;

  /// Adds nothing, and parses special tokens only outside `prompt.user_text`.
  virtual std::vector<TokenId> encode_prompt(const Prompt& prompt,
                                             EncodeLimits limits = {}) const = 0;

  /// What `add_special` adds, for callers that need pairs, type ids or truncation.
  virtual const Framing& framing() const;

  /// Valid UTF-8, with U+FFFD for bytes that form no character.
  virtual std::string decode(std::span<const TokenId> tokens, bool skip_special) const = 0;

  /// The bytes a token stands for inside a text. Empty for an id outside the vocabulary.
  virtual std::string_view token_bytes(TokenId token) const = 0;

  virtual int size() const = 0;
  virtual bool is_special(TokenId token) const = 0;
  virtual std::optional<TokenId> bos() const = 0;
  virtual std::optional<TokenId> eos() const = 0;

  virtual InfillTokens infill_tokens() const { return {}; }

  /// Whether decoding drops a text's first space, as SentencePiece vocabularies do.
  virtual bool strips_leading_space() const = 0;

  /// Whether rare characters are spelled in tokens such as <0xE2>. A broken character then decodes
  /// to one U+FFFD for each byte instead of one in all.
  virtual bool has_byte_fallback() const { return false; }
};

}  // namespace tokenmill
