#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/error.h"
#include "settings/names.h"
#include "settings/sources.h"

namespace tokenmill {
namespace {

bool looks_like_flag(const std::string& word) {
  return word.size() > 1 && word.starts_with('-') && word != "--";
}

const Flag* flag_typed_as(const Flags& flags, const std::string& typed) {
  const std::string name = canonical_name(typed);
  for (const Flag& flag : flags.all()) {
    if (name == "--" + flag.name || (!flag.short_name.empty() && typed == "-" + flag.short_name) ||
        (flag.arity == Flag::Arity::none && name == "--no-" + flag.name)) {
      return &flag;
    }
  }
  return nullptr;
}

/// Rewrites the spellings that vLLM allows and CLI11 does not (--max_model_len, -tp, --name=), and
/// repeats a list's flag before each value, because CLI11's own lists take "[a,b]" apart.
std::vector<std::string> respelled(const Flags& flags, const std::vector<std::string>& arguments) {
  std::vector<std::string> result;
  auto next = arguments.begin();
  while (next != arguments.end() && *next != "--") {
    const std::string& word = *next++;
    const size_t equals = word.find('=');
    const std::string typed = word.substr(0, equals);
    const Flag* flag = flag_typed_as(flags, typed);
    if (flag == nullptr) {
      result.push_back(word);
      continue;
    }
    const std::string name = typed.starts_with("--") ? canonical_name(typed) : "--" + flag->name;
    if (flag->arity == Flag::Arity::none) {
      result.push_back(name + word.substr(typed.size()));
    } else if (equals != std::string::npos) {
      result.insert(result.end(), {name, word.substr(equals + 1)});
    } else {
      if (next == arguments.end()) fail<UsageError>("{} needs a value", name);
      do {
        // Otherwise `--api-key $UNSET --port 80` would make "--port" the key.
        if (flag->is_secret && flag_typed_as(flags, next->substr(0, next->find('='))) != nullptr) {
          fail<UsageError>("{} needs a value", name);
        }
        result.insert(result.end(), {name, *next++});
      } while (flag->arity == Flag::Arity::many && next != arguments.end() &&
               !next->starts_with('-'));
    }
  }
  result.insert(result.end(), next, arguments.end());
  return result;
}

CLI::Option* add_cli_option(CLI::App& app, const Flag& flag) {
  const bool is_switch = flag.arity == Flag::Arity::none;
  return (is_switch ? app.add_flag(fmt::format("--{0},!--no-{0}", flag.name))
                    : app.add_option("--" + flag.name))
      ->take_all();
}

[[noreturn]] void fail_on_unknown_flag(const Flags& flags, const std::string& word) {
  std::vector<std::string> names;
  for (const bool foreign : {false, true}) {
    for (const Flag& flag : flags.all()) {
      if (flag.foreign != foreign) continue;
      names.push_back("--" + flag.name);
      if (flag.arity == Flag::Arity::none) names.push_back("--no-" + flag.name);
    }
  }
  fail<UsageError>("unknown flag '{}'{}", leading_name(word),
                   suggestion(leading_name(word), names));
}

/// Gives the words without a name to the positional flags, in order.
void assign_positionals(const Flags& flags, const std::vector<std::string>& words,
                        Assignments& assignments) {
  const auto flags_end = std::find(words.begin(), words.end(), "--");
  const auto unknown = std::find_if(words.begin(), flags_end, looks_like_flag);
  if (unknown != flags_end) fail_on_unknown_flag(flags, *unknown);
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (word == flags_end) continue;
    const auto flag = std::find_if(flags.all().begin(), flags.all().end(), [&](const Flag& next) {
      return next.is_positional && !assignments.contains(next.name);
    });
    if (flag == flags.all().end()) {
      fail<UsageError>(
          "too many arguments: each needs a --flag, and text with spaces needs quotes");
    }
    assignments[flag->name] = {flag->value_name, {*word}};
  }
}

}  // namespace

Assignments read_command_line(const Flags& flags, const std::vector<std::string>& arguments) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  std::vector<std::pair<const Flag*, CLI::Option*>> options;
  for (const Flag& flag : flags.all()) options.emplace_back(&flag, add_cli_option(app, flag));

  std::vector<std::string> words = respelled(flags, arguments);
  std::reverse(words.begin(), words.end());  // CLI11 takes them from the back.
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    fail<UsageError>("the arguments cannot be read ({})", error.get_name());
  }

  Assignments assignments;
  for (const auto& [flag, option] : options) {
    if (option->count() == 0) continue;
    std::vector<std::string> values = option->results();
    // The last one counts, so that a wrapper script's flags can be overridden.
    if (flag->arity != Flag::Arity::many) values.erase(values.begin(), values.end() - 1);
    // CLI11 negates --no-name=true to -1.
    if (flag->arity == Flag::Arity::none && values.back() == "-1") values.back() = "false";
    assignments[flag->name] = {"--" + flag->name, values};
  }
  assign_positionals(flags, app.remaining(), assignments);
  return assignments;
}

}  // namespace tokenmill
