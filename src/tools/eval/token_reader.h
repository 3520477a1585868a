#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace tokenmill {

/// The tokens of a UTF-8 file or pipe of any size, read a piece at a time. A byte order mark is
/// skipped, line ends become "\n", and no special token is added or parsed.
class TokenReader {
 public:
  /// `tokenizer` must outlive the reader.
  TokenReader(std::filesystem::path path, const Tokenizer& tokenizer);

  /// Appends the next `count` tokens, or fewer at the end of the text.
  void read(size_t count, std::vector<TokenId>& tokens);

  /// The whole text's tokens, judging by the part seen so far. Empty for a pipe.
  std::optional<double> estimated_total() const;

 private:
  void read_piece();
  void append_text();
  void encode_text();
  size_t stable_cut() const;
  std::vector<TokenId> encode(size_t begin, size_t end) const;

  std::filesystem::path path_;
  const Tokenizer* tokenizer_;
  std::ifstream file_;
  std::optional<uint64_t> file_bytes_;
  uint64_t bytes_read_ = 0;
  uint64_t tokens_made_ = 0;
  uint64_t line_ = 1;
  bool after_carriage_return_ = false;
  std::string bytes_;       ///< Read, but not yet a whole character.
  std::string text_;        ///< Starts with some text whose tokens were already made.
  size_t lead_tokens_ = 0;  ///< How many tokens that start makes.
  std::vector<TokenId> ready_;
  size_t next_ = 0;
};

}  // namespace tokenmill
