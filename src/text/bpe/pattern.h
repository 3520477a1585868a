#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/prompt.h"

struct pcre2_real_code_8;  // NOLINT(readability-identifier-naming): PCRE2's name

namespace tokenmill::bpe {

/// A regular expression, read as `tokenizers` reads it (Oniguruma's syntax) and run by PCRE2.
/// Threads may share it.
class Pattern {
 public:
  /// Fails on bad syntax and on constructs whose meaning differs between the two libraries.
  static Pattern regex(std::string_view source);
  static Pattern literal(std::string_view text);

  /// Reports each match in order. `text` must be valid UTF-8.
  void for_each_match(std::string_view text, const std::function<void(ByteRange)>& report) const;

 private:
  std::optional<ByteRange> find(std::string_view text, size_t from) const;

  std::shared_ptr<const pcre2_real_code_8> code_;  ///< Null for a literal.
  bool has_jit_ = false;
  std::string literal_;
};

}  // namespace tokenmill::bpe
