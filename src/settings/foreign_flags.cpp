#include "settings/foreign_flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

void add_foreign_flag(Flags& flags, std::string_view entry, const ForeignFlags& group) {
  const std::string_view names = entry.substr(0, entry.find_first_of("=."));
  const std::string name(names.substr(0, names.find(',')));
  if (flags.find(name) != nullptr) return;
  std::string_view form = entry.substr(names.size());
  if (form.empty()) form = "=false";
  const bool many = form == "...";
  const bool is_switch = form == "=true" || form == "=false";
  const auto neutral = split_list(many ? "" : form.substr(1), '|');

  Flag& flag = flags.add_custom(names, group.reason, [=, &group](const std::string& text) {
    std::string value = lowercase(trimmed(text));
    if (is_switch) value = parse_switch(text) ? "true" : "false";
    if (std::find(neutral.begin(), neutral.end(), value) != neutral.end()) return;
    if (group.verdict == Verdict::refused) fail<UsageError>("{}", group.reason);
    log_warning("--{} is ignored: {}", name, group.reason);
  });
  flag.foreign = true;
  if (many) flag.arity = Flag::Arity::many;
  if (is_switch) flag.arity = Flag::Arity::none;
}

}  // namespace

void add_foreign_flags(Flags& flags, std::span<const ForeignFlags> groups) {
  for (const ForeignFlags& group : groups) {
    for (const std::string& entry : split_list(group.flags, ' '))
      add_foreign_flag(flags, entry, group);
  }
}

}  // namespace tokenmill
