#include "cli/shell_completion.h"

#include <fmt/core.h>

#include <algorithm>

namespace tokenmill {
namespace {

using ValueKind = ValueWords::Kind;

ValueWords value_words(const Flag& flag) {
  if (flag.arity == Flag::Arity::none) return {};
  std::string name = flag.value_name;
  if (name == "MODEL") return {ValueKind::model};
  if (name == "FILE" || name == "FOLDER") return {ValueKind::file};
  if (name.find('|') == std::string::npos) return {ValueKind::free};
  std::replace(name.begin(), name.end(), '|', ' ');
  return {ValueKind::choice, name};
}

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

std::string bash_value(const ValueWords& value) {
  if (value.kind == ValueKind::choice) return shell_word(value.choices);
  if (value.kind == ValueKind::file) return ":file";
  return value.kind == ValueKind::model ? ":model" : ":free";
}

std::string bash_command(const CommandWords& command) {
  std::string names;
  std::string values;
  for (const FlagWords& flag : command.flags) {
    names += (names.empty() ? "--" : " --") + flag.name;
    if (flag.value.kind == ValueKind::absent) continue;
    values += fmt::format("          --{}{}) value={} ;;\n", flag.name,
                          flag.short_name.empty() ? "" : " | -" + flag.short_name,
                          bash_value(flag.value));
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

std::string zsh_value(const ValueWords& value) {
  if (value.kind == ValueKind::absent) return "";
  if (value.kind == ValueKind::choice) return fmt::format(":value:({})", value.choices);
  if (value.kind == ValueKind::file) return ":file:_files";
  return value.kind == ValueKind::model ? ":model:_tokenmill_models" : ":value: ";
}

std::string zsh_command(const CommandWords& command) {
  std::string text = fmt::format("    {})\n      _arguments", command.name);
  const auto add = [&](const std::string& spec) { text += " \\\n        " + shell_word(spec); };
  for (const FlagWords& flag : command.flags) {
    const std::string rest =
        fmt::format("[{}]{}", with_backslashes(flag.help, R"(\[]:)"), zsh_value(flag.value));
    add(fmt::format("*--{}{}{}", flag.name, flag.value.kind == ValueKind::absent ? "" : "=", rest));
    if (!flag.short_name.empty()) add(fmt::format("*-{}{}", flag.short_name, rest));
  }
  if (command.operand.kind != ValueKind::absent) add("1" + zsh_value(command.operand));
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

std::string fish_value(const ValueWords& value) {
  if (value.kind == ValueKind::choice) return " -f -a " + fish_word(value.choices);
  if (value.kind == ValueKind::file) return " -F";
  return value.kind == ValueKind::model ? " -F -a '(__tokenmill_models)'" : " -f";
}

std::string fish_command(const CommandWords& command) {
  std::string text = fmt::format(
      "\ncomplete -c tokenmill -n '__tokenmill_in; or __tokenmill_in help' -a {} -d {}\n",
      command.name, fish_word(command.summary));
  const std::string start =
      fmt::format("complete -c tokenmill -n '__tokenmill_in {}'", command.name);
  text += start + fish_value(command.operand) + "\n";
  for (const FlagWords& flag : command.flags) {
    text += fmt::format("{} -l {} -d {}", start, flag.name, fish_word(flag.help));
    if (!flag.short_name.empty()) text += " -o " + flag.short_name;
    if (flag.value.kind != ValueKind::absent) text += " -r" + fish_value(flag.value);
    text += "\n";
  }
  return text;
}

}  // namespace

CommandWords command_words(std::string_view name, std::string_view summary, const Flags& flags) {
  CommandWords words{std::string(name), std::string(summary)};
  for (const Flag& flag : flags.all()) {
    if (flag.foreign) continue;
    words.flags.push_back({flag.name, flag.short_name, flag.help, value_words(flag)});
    if (flag.arity == Flag::Arity::none && !flag.default_text.empty()) {
      words.flags.push_back({"no-" + flag.name, "", "Turn off --" + flag.name});
    }
    if (flag.is_positional && words.operand.kind == ValueKind::absent) {
      words.operand = value_words(flag);
    }
  }
  return words;
}

std::string completion_script(Shell shell, const std::vector<CommandWords>& commands) {
  std::string names;
  std::string parts;
  for (const CommandWords& command : commands) {
    if (shell == Shell::bash) {
      names += (names.empty() ? "" : " ") + command.name;
      parts += bash_command(command);
    } else if (shell == Shell::zsh) {
      names += fmt::format("    {}\n", shell_word(command.name + ":" + command.summary));
      parts += zsh_command(command);
    } else {
      parts += fish_command(command);
    }
  }
  if (shell == Shell::fish) return kFishScript + parts;
  const std::string script = shell == Shell::bash ? kBashScript : kZshScript;
  return filled_in(filled_in(script, "@NAMES@", names), "@COMMANDS@", parts);
}

}  // namespace tokenmill
