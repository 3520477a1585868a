#include <algorithm>

#include "base/error.h"
#include "settings/foreign_flags.h"
#include "settings/names.h"
#include "settings/sources.h"

namespace tokenmill {
namespace {

bool looks_like_flag(const std::string& word) {
  return word.size() > 1 && word.starts_with('-') && word != "--";
}

const Flag* flag_named(const Flags& flags, const std::string& typed) {
  const std::string name = canonical_name(typed);
  for (const Flag& flag : flags.all()) {
    if (name == "--" + flag.name || (!flag.short_name.empty() && typed == "-" + flag.short_name) ||
        (flag.arity == Flag::Arity::none && name == "--no-" + flag.name)) {
      return &flag;
    }
  }
  return nullptr;
}

const Flag* flag_typed_as(const Flags& flags, const std::string& typed) {
  if (const Flag* flag = flag_named(flags, typed)) return flag;
  const Synonym* synonym = find_synonym(typed);
  return synonym != nullptr ? flag_named(flags, fmt::format("--{}", synonym->name)) : nullptr;
}

using Word = std::vector<std::string>::const_iterator;

/// Takes the values that follow a flag, which `next` is just past.
std::vector<std::string> take_values(const Flags& flags, const Flag& flag, Word& next, Word end) {
  if (next == end) fail<UsageError>("--{} needs a value", flag.name);
  std::vector<std::string> values;
  do {
    // Otherwise `--api-key $UNSET --port 80` would make "--port" the key.
    if (flag.is_secret && flag_typed_as(flags, next->substr(0, next->find('='))) != nullptr) {
      fail<UsageError>("--{} needs a value", flag.name);
    }
    values.push_back(*next++);
  } while (flag.arity == Flag::Arity::many && next != end && !next->starts_with('-'));
  return values;
}

/// The value of --name, --no-name, or either with `text` after an equals sign.
std::string switch_value(const Flag& flag, const std::string& typed, const std::string& text) {
  const std::string value = text.empty() ? "true" : text;
  const bool negated = canonical_name(typed) == "--no-" + flag.name;
  return negated ? negated_switch(value, "--" + flag.name) : value;
}

/// llama.cpp's switches may be followed by one of these words.
std::string take_switch_word(Word& next, Word end) {
  if (next == end || (*next != "on" && *next != "off" && *next != "auto")) return "";
  return *next++ == "off" ? "false" : "true";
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
  Assignments assignments;
  std::vector<std::string> others;
  auto next = arguments.begin();
  while (next != arguments.end() && *next != "--") {
    const std::string& word = *next++;
    const std::string typed = word.substr(0, word.find('='));
    const Flag* flag = flag_typed_as(flags, typed);
    if (flag == nullptr) {
      others.push_back(word);
      continue;
    }
    const bool has_equals = typed.size() < word.size();
    std::vector<std::string> values = {has_equals ? word.substr(typed.size() + 1) : ""};
    if (flag->arity == Flag::Arity::none) {
      if (flag->foreign && !has_equals) values = {take_switch_word(next, arguments.end())};
      values = {switch_value(*flag, typed, values.front())};
    } else if (!has_equals) {
      values = take_values(flags, *flag, next, arguments.end());
    }
    Assignment& assignment = assignments[flag->name];
    assignment.origin = "--" + flag->name;
    if (flag_named(flags, typed) == nullptr) {
      assignment.origin = typed;
      const std::string_view unset = find_synonym(typed)->unset;
      if (!unset.empty()) std::erase(values, unset);
    }
    // The last one counts, so that a wrapper script's flags can be overridden.
    if (flag->arity != Flag::Arity::many) assignment.values.clear();
    assignment.values.insert(assignment.values.end(), values.begin(), values.end());
  }
  others.insert(others.end(), next, arguments.end());
  assign_positionals(flags, others, assignments);
  return assignments;
}

}  // namespace tokenmill
