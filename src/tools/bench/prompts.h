#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tokenmill {

struct LoadPrompt {
  std::string text;
  std::string messages;  ///< A chat's JSON array, in place of `text`.
};

/// One prompt a line, as plain text or as JSON with `prompt`, `messages` or `turns`; or a JSON
/// array of those. Throws UsageError, naming the line, for anything else.
std::vector<LoadPrompt> read_prompts(const std::filesystem::path& path);

/// `words` common words, each one token in most vocabularies. The prompts of one seed differ within
/// their first few words, so a prefix cache gains nothing.
std::string random_prompt(uint64_t seed, int index, int words);

}  // namespace tokenmill
