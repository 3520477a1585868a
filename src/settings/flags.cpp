#include "settings/flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/error.h"
#include "settings/names.h"

namespace tokenmill {

Flag& Flag::range(double lowest, double highest) {
  limits = {lowest, highest};
  return *this;
}

Flag& Flag::value(std::string_view name_in_help) {
  value_name = name_in_help;
  return *this;
}

Flag& Flag::required() {
  is_required = true;
  return *this;
}

Flag& Flag::positional() {
  is_positional = true;
  return *this;
}

Flag& Flag::list() {
  arity = Arity::many;
  return *this;
}

Flag& Flag::secret() {
  is_secret = true;
  return *this;
}

Flag& Flag::variable(std::string_view other_name) {
  other_variable = other_name;
  return *this;
}

Flag& Flags::add_custom(std::string_view names, std::string_view help, Flag::Setter set) {
  const size_t comma = names.find(',');
  const std::string_view name = names.substr(0, comma);
  Flag* flag = find(name);
  if (flag != nullptr && !flag->foreign) fail<std::logic_error>("--{} is declared twice", name);
  if (flag == nullptr) flag = &flags_.emplace_back();
  *flag = Flag{.name = std::string(name), .group = group_, .help = std::string(help)};
  if (comma != std::string_view::npos) flag->short_name = names.substr(comma + 1);
  flag->set = std::move(set);
  return *flag;
}

size_t Flags::choose(std::string_view text, const std::vector<std::string>& words) {
  const std::string word = lowercase(trimmed(text));
  for (size_t i = 0; i < words.size(); ++i) {
    if (lowercase(words[i]) == word) return i;
  }
  fail<UsageError>("expected {}, not '{}'", joined(words), leading_name(trimmed(text)));
}

bool Flags::given(std::string_view name) const {
  return std::any_of(flags_.begin(), flags_.end(),
                     [&](const Flag& flag) { return flag.name == name && flag.given; });
}

Flag* Flags::find(std::string_view name) {
  for (Flag& flag : flags_) {
    if (flag.name == name) return &flag;
  }
  return nullptr;
}

Flag& Flags::add(std::string_view names, bool& target, std::string_view help) {
  Flag& flag =
      add_custom(names, help, [&target](const std::string& text) { target = parse_switch(text); });
  flag.arity = Flag::Arity::none;
  if (target) flag.default_text = "on";
  return flag;
}

Flag& Flags::add(std::string_view names, std::string& target, std::string_view help) {
  Flag& flag = add_custom(names, help, [&target](const std::string& text) { target = text; });
  flag.default_text = target;
  return flag.value("TEXT");
}

Flag& Flags::add(std::string_view names, std::filesystem::path& target, std::string_view help) {
  Flag& flag = add_custom(names, help, [&target](const std::string& text) { target = text; });
  flag.default_text = target.string();
  return flag.value("FILE");
}

Flag& Flags::add(std::string_view names, std::vector<std::string>& target, std::string_view help) {
  Flag& flag = add_custom(names, help, {});
  flag.set = [&target, &flag](const std::string& text) {
    if (!flag.given) target.clear();
    target.push_back(text);
  };
  flag.default_text = joined(target);
  return flag.list().value("TEXT");
}

void Flags::check_limits(const Flag& flag, double number) {
  if (!flag.limits) return;
  const auto [lowest, highest] = *flag.limits;
  if (number >= lowest && number <= highest) return;
  if (std::isinf(highest)) fail<UsageError>("must be at least {}, not {:.7g}", lowest, number);
  fail<UsageError>("must be from {} to {}, not {:.7g}", lowest, highest, number);
}

std::string Flags::joined(const std::vector<std::string>& words) {
  return fmt::to_string(fmt::join(words, "|"));
}

}  // namespace tokenmill
