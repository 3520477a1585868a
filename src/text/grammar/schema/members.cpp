#include "text/grammar/schema/members.h"

#include <algorithm>
#include <set>

#include "text/grammar/schema/strings.h"
#include "text/grammar/schema/values.h"

namespace tokenmill::grammar {
namespace {

/// What `propertyNames` allows.
struct AllowedNames {
  Dfa texts;
  std::vector<std::string> constants;
};

AllowedNames allowed_names(Choices& choices, SchemaDocument& document, const Demands& demands) {
  Budget& budget = document.budget();
  Demands on_names;
  for (const Json* schema : document.keywords(demands, "propertyNames", kObject | kBoolean)) {
    on_names = document.with(std::move(on_names), *schema);
  }
  if (on_names.size() == 0) return {Dfa::of_length(0, -1, budget)};
  AllowedNames allowed = {Dfa::of_words({}, budget)};
  for (const Demands* option : choices.closed_options(std::move(on_names))) {
    if ((document.types(*option) & kString) == 0) continue;
    const std::optional<JsonList> values = admitted_values(document, *option);
    for (const Json* value : values.value_or(JsonList())) {
      if (value->is_string()) allowed.constants.push_back(value->get<std::string>());
    }
    Dfa texts =
        values ? strings_among(*values, budget) : StringDemands(document, *option).texts(budget);
    allowed.texts = allowed.texts.empty() ? std::move(texts) : unite(allowed.texts, texts, budget);
  }
  return allowed;
}

/// Names, and the patterns that they match.
using NameGroups = std::vector<std::pair<Dfa, std::vector<std::string>>>;

NameGroups split_names(Dfa names, const std::map<std::string, const Dfa*>& patterns,
                       Budget& budget) {
  NameGroups groups;
  groups.emplace_back(std::move(names), std::vector<std::string>());
  for (const auto& [text, pattern] : patterns) {
    for (auto& [whole, matched] : std::exchange(groups, {})) {
      Dfa inside = intersect(whole, *pattern, budget);
      if (!inside.empty()) {
        whole = subtract(whole, *pattern, budget);
        groups.emplace_back(std::move(inside), matched).second.push_back(text);
      }
      if (!whole.empty()) groups.emplace_back(std::move(whole), std::move(matched));
    }
  }
  return groups;
}

std::vector<Members::Others> other_members(SchemaDocument& document, const Demands& demands,
                                           const Dfa& allowed,
                                           const std::vector<std::string>& listed) {
  std::map<std::string, const Dfa*> patterns;
  for (const Json* each : document.keywords(demands, "patternProperties", kObject)) {
    for (const auto& entry : each->get_ref<const Json::object_t&>()) {
      if (const Dfa* pattern = document.pattern(entry.first, "patternProperties")) {
        patterns.emplace(entry.first, pattern);
      }
    }
  }
  Budget& budget = document.budget();
  const Dfa names = subtract(allowed, Dfa::of_words(listed, budget), budget);
  std::optional<NameGroups> groups =
      document.if_affordable([&](Budget& part) { return split_names(names, patterns, part); });
  if (!groups) {
    document.give_up("patternProperties");
    if (document.has(demands, "additionalProperties")) document.give_up("additionalProperties");
    return {{names, document.shared({.in_set = demands.in_set})}};
  }
  std::vector<Members::Others> others;
  for (auto& [texts, matched] : *groups) {
    const Demands* value = document.shared(document.other_property(demands, matched));
    if (document.types(*value) != 0) others.push_back({std::move(texts), value});
  }
  return others;
}

bool has_unlisted_members(SchemaDocument& document, const Demands& demands) {
  const auto has_patterns = [&](const Json* schema) {
    const Json* patterns = document.member_of(*schema, "patternProperties");
    return patterns != nullptr && !patterns->empty();
  };
  if (std::ranges::any_of(demands.schemas, has_patterns)) return true;
  if (!document.keywords(demands, "properties", kObject).empty() &&
      !document.has(demands, "additionalProperties"))
    return false;
  return document.types(document.other_property(demands, {})) != 0;
}

}  // namespace

Members members_of(Choices& choices, SchemaDocument& document, const Demands* demands,
                   const DemandsList& negated, bool listed_only) {
  const AllowedNames allowed = allowed_names(choices, document, *demands);
  const bool has_others = !listed_only && has_unlisted_members(document, *demands);
  std::vector<std::string> names = document.listed_names(*demands);
  std::set<std::string> seen(names.begin(), names.end());
  const auto add = [&](const std::vector<std::string>& more) {
    for (const std::string& name : more) {
      if (seen.insert(name).second) names.push_back(name);
    }
  };
  add(allowed.constants);
  for (const Demands* each : negated) {
    // A member that another depends on must be able to come.
    const bool is_dependency =
        each->negated_by.starts_with("dependen") &&
        std::ranges::all_of(choices.required(each),
                            [&](const std::string& name) { return seen.contains(name); });
    if (has_others || is_dependency) add(document.listed_names(*each));
  }

  Members members;
  for (const std::string& name : names) {
    const Demands* value = allowed.texts.matches(name) ? choices.property(demands, name) : nullptr;
    members.listed.push_back({name, value, choices.required(demands).contains(name)});
  }
  if (has_others) members.others = other_members(document, *demands, allowed.texts, names);
  return members;
}

}  // namespace tokenmill::grammar
