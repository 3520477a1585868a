// Other servers' flags, so that their command lines work or say what to change.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "settings/flags.h"

namespace tokenmill {

/// A flag that changes no answer is ignored with a notice; one that asks for other answers or for
/// protection is refused.
enum class Verdict : uint8_t { ignored, refused };

/// Flags that we lack for one reason.
struct ForeignFlags {
  Verdict verdict;
  std::string_view reason;
  /// Separated by spaces. "name" is a switch, "name=" takes a value and "name..." several. After
  /// the "=" come the values, separated by "|", that ask for what happens anyway and pass silently.
  std::string_view flags;
};

/// A flag that the command declares itself, before or after, wins. `groups` must outlive `flags`.
void add_foreign_flags(Flags& flags, std::span<const ForeignFlags> groups);

void add_vllm_flags(Flags& flags);
void add_llama_cpp_flags(Flags& flags);

/// What llama.cpp's command line calls a flag of ours, or a foreign one.
struct Synonym {
  std::string_view spellings;  ///< With their dashes, separated by spaces.
  std::string_view name;
  std::string_view unset = {};  ///< The value that asks for the default.
};

/// Null if there is none.
const Synonym* find_synonym(std::string_view typed);

}  // namespace tokenmill
