#pragma once

#include <string_view>
#include <vector>

namespace tokenmill::bpe {

/// What a GGUF file leaves out of a byte-level tokenizer, giving only a name for it.
struct SplitRule {
  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;  ///< Each splits the words of the one before.
  bool ignore_merges = false;
  bool add_bos = false;  ///< Unless the file says.
  bool nfc = false;      ///< Text is normalized first, unless the file says.
};

/// The rule for a value of tokenizer.ggml.pre. Fails if it is unknown.
const SplitRule& find_split_rule(std::string_view name);

}  // namespace tokenmill::bpe
