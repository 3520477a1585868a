#include "cli/shell_completion.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/command.h"
#include "settings/settings.h"

namespace tokenmill {
namespace {

/// What Tab offers in the place of a value. Nothing is offered for a `free` one.
enum class ValueKind : uint8_t { absent, free, file, model, choice };

ValueKind value_kind(const Flag& flag) {
  if (flag.arity == Flag::Arity::none) return ValueKind::absent;
  if (flag.value_name == "MODEL") return ValueKind::model;
  if (flag.value_name == "FILE" || flag.value_name == "FOLDER") return ValueKind::file;
  return flag.value_name.find('|') == std::string::npos ? ValueKind::free : ValueKind::choice;
}

/// Separated by spaces.
std::string value_choices(const Flag& flag) {
  std::string words = flag.value_name;
  std::replace(words.begin(), words.end(), '|', ' ');
  return words;
}

struct CommandWords {
  CommandWords(std::string_view command, std::string_view description, const Flags& declared)
      : name(command), summary(description) {
    for (const Flag& flag : declared.all()) {
      if (flag.foreign) continue;
      flags.push_back(flag);
      if (flag.arity == Flag::Arity::none && !flag.default_text.empty()) {
        flags.push_back(
            {.name = "no-" + flag.name, .help = "Turn off --" + flag.name, .arity = flag.arity});
      }
      if (flag.is_positional && !operand.is_positional) operand = flag;
    }
  }

  std::string name;
  std::string summary;
  std::vector<Flag> flags;
  Flag operand{.arity = Flag::Arity::none};
};

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

std::string filled_in(std::string script, std::string_view blank, std::string_view text) {
  for (size_t at = 0; (at = script.find(blank, at)) != std::string::npos; at += text.size()) {
    script.replace(at, blank.size(), text);
  }
  return script;
}

/// One word of bash or zsh.
std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

std::string fish_word(std::string_view text) {
  return fmt::format("'{}'", with_backslashes(text, R"(\')"));
}

constexpr const char* kBashScript = R"sh(# Tab completion for tokenmill in bash.

_tokenmill_models() {
  local cache=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub} id
  while IFS= read -r id; do
    id=${id##*/models--}
    id=${id//--//}
    if [[ $id == "$1"* ]]; then COMPREPLY+=("$id"); fi
  done < <(compgen -d -- "$cache/models--")
  if ((${#COMPREPLY[@]} == 0)); then return 1; fi
  while IFS= read -r id; do
    if [[ -d $id ]]; then id+=/; fi
    printf -v id %q "$id"
    COMPREPLY+=("$id")
  done < <(compgen -f -- "$1")
  if [[ ${COMPREPLY[*]} == */ ]]; then compopt -o nospace; fi
}

_tokenmill() {
  local word=${2-} previous=${3-} flags='' operand=:free value=''
  COMPREPLY=()
  # Bash splits --flag=value at the equals sign.
  if [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD - 2]}; fi
  if ((COMP_CWORD == 1)); then
    flags='--help --version' operand='help @NAMES@'
  else
    case ${COMP_WORDS[1]} in
      help) operand='@NAMES@' ;;
@COMMANDS@    esac
  fi
  if [[ -z $value ]]; then
    if [[ $word == -* || $operand == :free ]]; then value=$flags; else value=$operand; fi
  fi
  case $value in
    :free) ;;
    :file) compopt -o default ;;
    :model) _tokenmill_models "$word" || compopt -o default ;;
    *) while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen -W "$value" -- "$word") ;;
  esac
}

complete -F _tokenmill tokenmill
)sh";

std::string bash_value(const Flag& flag) {
  if (value_kind(flag) == ValueKind::choice) return shell_word(value_choices(flag));
  if (value_kind(flag) == ValueKind::file) return ":file";
  return value_kind(flag) == ValueKind::model ? ":model" : ":free";
}

std::string bash_command(const CommandWords& command) {
  std::string names;
  std::string values;
  for (const Flag& flag : command.flags) {
    names += (names.empty() ? "--" : " --") + flag.name;
    if (value_kind(flag) == ValueKind::absent) continue;
    values +=
        fmt::format("          --{}{}) value={} ;;\n", flag.name,
                    flag.short_name.empty() ? "" : " | -" + flag.short_name, bash_value(flag));
  }
  return fmt::format(
      "      {})\n"
      "        flags='{}' operand={}\n"
      "        case ${{previous//_/-}} in\n{}"
      "        esac\n"
      "        ;;\n",
      command.name, names, bash_value(command.operand), values);
}

constexpr const char* kZshScript = R"sh(#compdef tokenmill
# Tab completion for tokenmill in zsh.

_tokenmill_models() {
  local cache=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}
  local -a ids=($cache/models--*(N/:t))
  ids=(${${ids#models--}//--//})
  _alternative 'models:cached model:compadd -a ids' 'files:file:_files'
}

_tokenmill() {
  local -a names=(
@NAMES@  )
  if ((CURRENT == 2)); then
    names+=('help:Print help')
    if [[ $PREFIX == -* ]]; then compadd -- --help --version; else _describe command names; fi
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
    help) _describe command names ;;
@COMMANDS@  esac
}

if [[ $funcstack[1] == _tokenmill ]]; then _tokenmill "$@"; else compdef _tokenmill tokenmill; fi
)sh";

std::string zsh_value(const Flag& flag) {
  if (value_kind(flag) == ValueKind::absent) return "";
  if (value_kind(flag) == ValueKind::choice) return fmt::format(":value:({})", value_choices(flag));
  if (value_kind(flag) == ValueKind::file) return ":file:_files";
  return value_kind(flag) == ValueKind::model ? ":model:_tokenmill_models" : ":value: ";
}

std::string zsh_command(const CommandWords& command) {
  std::string text = fmt::format("    {})\n      _arguments", command.name);
  const auto add = [&](const std::string& spec) { text += " \\\n        " + shell_word(spec); };
  for (const Flag& flag : command.flags) {
    const std::string rest =
        fmt::format("[{}]{}", with_backslashes(flag.help, R"(\[]:)"), zsh_value(flag));
    add(fmt::format("*--{}{}{}", flag.name, value_kind(flag) == ValueKind::absent ? "" : "=",
                    rest));
    if (!flag.short_name.empty()) add(fmt::format("*-{}{}", flag.short_name, rest));
  }
  if (value_kind(command.operand) != ValueKind::absent) add("1" + zsh_value(command.operand));
  return text + "\n      ;;\n";
}

constexpr const char* kFishScript = R"sh(# Tab completion for tokenmill in fish.

function __tokenmill_models
    set -l homes $HF_HOME $XDG_CACHE_HOME/huggingface $HOME/.cache/huggingface
    set -l caches $HF_HUB_CACHE $homes/hub
    for folder in $caches[1]/models--*
        string replace -r '.*/models--' '' -- $folder | string replace -a -- -- /
    end
end

function __tokenmill_in
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"
end

complete -c tokenmill -f
complete -c tokenmill -n __tokenmill_in -a help -d 'Print help'
complete -c tokenmill -n __tokenmill_in -l help -d 'Print help'
complete -c tokenmill -n __tokenmill_in -l version -d 'Print the version'
)sh";

std::string fish_value(const Flag& flag) {
  if (value_kind(flag) == ValueKind::choice) return " -f -a " + fish_word(value_choices(flag));
  if (value_kind(flag) == ValueKind::file) return " -F";
  return value_kind(flag) == ValueKind::model ? " -F -a '(__tokenmill_models)'" : " -f";
}

std::string fish_command(const CommandWords& command) {
  std::string text = fmt::format(
      "\ncomplete -c tokenmill -n '__tokenmill_in; or __tokenmill_in help' -a {} -d {}\n",
      command.name, fish_word(command.summary));
  const std::string start =
      fmt::format("complete -c tokenmill -n '__tokenmill_in {}'", command.name);
  text += start + fish_value(command.operand) + "\n";
  for (const Flag& flag : command.flags) {
    text += fmt::format("{} -l {} -d {}", start, flag.name, fish_word(flag.help));
    if (!flag.short_name.empty()) text += " -o " + flag.short_name;
    if (value_kind(flag) != ValueKind::absent) text += " -r" + fish_value(flag);
    text += "\n";
  }
  return text;
}

}  // namespace

std::string completion_script(Shell shell) {
  std::string names;
  std::string parts;
  for_each_command([&](std::string_view name, std::string_view summary, Flags& flags) {
    add_general_flags(flags);
    const CommandWords command(name, summary, flags);
    if (shell == Shell::bash) {
      names += (names.empty() ? "" : " ") + command.name;
      parts += bash_command(command);
    } else if (shell == Shell::zsh) {
      names += fmt::format("    {}\n", shell_word(command.name + ":" + command.summary));
      parts += zsh_command(command);
    } else {
      parts += fish_command(command);
    }
  });
  if (shell == Shell::fish) return kFishScript + parts;
  const std::string script = shell == Shell::bash ? kBashScript : kZshScript;
  return filled_in(filled_in(script, "@NAMES@", names), "@COMMANDS@", parts);
}

}  // namespace tokenmill
