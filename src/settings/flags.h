#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "settings/values.h"

namespace tokenmill {

/// One setting, given as --name, as TOKENMILL_NAME or as a key of the configuration file.
struct Flag {
  /// Stores one value, or throws a UsageError; the caller adds where the value came from.
  using Setter = std::function<void(const std::string& text)>;

  enum class Arity : uint8_t {
    none,  ///< A switch: --name, --no-name or --name=false. The setter gets "true" or "false".
    one,
    many,  ///< Repeated, or separated by spaces (commas in a variable). Set once per value.
  };

  /// Limits a number, inclusively.
  Flag& range(double lowest, double highest = std::numeric_limits<double>::infinity());
  /// What --help calls the value, such as FILE.
  Flag& value(std::string_view name_in_help);
  Flag& required();
  /// May also be given without its name.
  Flag& positional();
  /// Lets a custom setter take several values.
  Flag& list();
  /// No message ever repeats the value, not even the setter's own.
  Flag& secret();
  /// Another variable, read if the TOKENMILL_ one is not set.
  Flag& variable(std::string_view other_name);

  std::string name;
  std::string short_name;
  std::string group;
  std::string help;
  std::string value_name = "VALUE";
  std::string default_text;
  std::string other_variable;
  std::string origin;  ///< Of the value that was given, as in Assignment.
  Setter set;
  Arity arity = Arity::one;
  std::optional<std::pair<double, double>> limits;
  bool is_required = false;
  bool is_positional = false;
  bool is_secret = false;
  bool foreign = false;  ///< Known only for vLLM's sake: left out of --help.
  bool given = false;
};

/// The flags of one command. `names` is "long-name", or "long-name,s" with a short form. Targets
/// keep their values unless a flag is given, and must outlive this.
class Flags {
 public:
  /// Sets the heading in --help of the flags added next, and returns the one before.
  std::string group(std::string_view title) { return std::exchange(group_, title); }

  /// A flag with a setter of its own. It replaces a foreign flag of the same name.
  Flag& add_custom(std::string_view names, std::string_view help, Flag::Setter set);

  /// A bool (a switch), number, string or path; an optional of one; or a vector of strings.
  Flag& add(std::string_view names, bool& target, std::string_view help);
  Flag& add(std::string_view names, std::string& target, std::string_view help);
  Flag& add(std::string_view names, std::filesystem::path& target, std::string_view help);
  Flag& add(std::string_view names, std::vector<std::string>& target, std::string_view help);

  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Flag& add(std::string_view names, Number& target, std::string_view help) {
    Flag& flag = with_parser(add_custom(names, help, {}), target, parse_number<Number>);
    flag.default_text = fmt::format("{}", target);
    return flag.value(std::is_integral_v<Number> ? "N" : "X");
  }

  template <typename Value>
  Flag& add(std::string_view names, std::optional<Value>& target, std::string_view help) {
    auto value = std::make_shared<Value>(target.value_or(Value{}));
    Flag& flag = add(names, *value, help);
    if (!target) flag.default_text.clear();
    flag.set = [&target, value, set = std::move(flag.set)](const std::string& text) {
      set(text);
      target = *value;
    };
    return flag;
  }

  /// A size_t or an optional one, written as 512MiB or 4G.
  template <typename Target>
  Flag& add_size(std::string_view names, Target& target, std::string_view help) {
    return with_parser(add(names, target, help), target, parse_byte_size).value("SIZE");
  }

  /// An int or an optional one, written as 4096 or 32K.
  template <typename Target>
  Flag& add_token_count(std::string_view names, Target& target, std::string_view help) {
    return with_parser(add(names, target, help), target, parse_token_count);
  }

  /// One word of several, each standing for a value.
  template <typename Value>
  Flag& add_choice(std::string_view names, Value& target,
                   const std::vector<std::pair<std::string, std::type_identity_t<Value>>>& choices,
                   std::string_view help) {
    std::vector<std::string> words;
    std::string current;
    for (const auto& [word, value] : choices) {
      words.push_back(word);
      if (current.empty() && value == target) current = word;
    }
    Flag& flag = add_custom(names, help, [&target, choices, words](const std::string& text) {
      target = choices[choose(text, words)].second;
    });
    flag.default_text = current;
    return flag.value(joined(words));
  }

  /// The index of `text` among `words`, in any case. Throws a UsageError that lists them.
  static size_t choose(std::string_view text, const std::vector<std::string>& words);

  /// Whether any source set the flag.
  bool given(std::string_view name) const;

  Flag* find(std::string_view name);
  std::deque<Flag>& all() { return flags_; }
  const std::deque<Flag>& all() const { return flags_; }

 private:
  template <typename Target, typename Parser>
  static Flag& with_parser(Flag& flag, Target& target, Parser parse) {
    flag.set = [&target, &flag, parse](const std::string& text) {
      const auto number = parse(text);
      check_limits(flag, static_cast<double>(number));
      target = number;
    };
    return flag;
  }

  static void check_limits(const Flag& flag, double number);
  static std::string joined(const std::vector<std::string>& words);

  std::deque<Flag> flags_;  // Not a vector: callers and setters hold references.
  std::string group_ = "Options";
};

}  // namespace tokenmill
