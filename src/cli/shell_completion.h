#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "settings/flags.h"

namespace tokenmill {

enum class Shell : uint8_t { bash, zsh, fish };

/// What Tab offers in the place of a value.
struct ValueWords {
  enum class Kind : uint8_t {
    absent,  ///< No value goes here.
    free,    ///< Anything, so nothing is offered.
    file,
    model,  ///< Files, and the ids in the Hugging Face cache.
    choice,
  };

  Kind kind = Kind::absent;
  std::string choices;  ///< Separated by spaces.
};

struct FlagWords {
  std::string name;
  std::string short_name;
  std::string help;
  ValueWords value;
};

struct CommandWords {
  std::string name;
  std::string summary;
  std::vector<FlagWords> flags;
  ValueWords operand;
};

/// The flags that --help shows. A value's name there, such as FILE or a|b, decides what is offered.
CommandWords command_words(std::string_view name, std::string_view summary, const Flags& flags);

std::string completion_script(Shell shell, const std::vector<CommandWords>& commands);

}  // namespace tokenmill
