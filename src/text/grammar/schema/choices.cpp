#include "text/grammar/schema/choices.h"

#include <algorithm>
#include <utility>

#include "text/grammar/schema/keywords.h"

namespace tokenmill::grammar {
namespace {

/// All arrays count as one value here, and so do all objects.
std::string text_of_constant(const Json& value) {
  if (value.is_number()) return fmt::format("{}", value.get<double>() + 0.0);
  return value.is_structured() ? value.type_name() : dump_json(value);
}

template <typename Entry>
Entry take_last(std::vector<Entry>& list) {
  Entry last = std::move(list.back());
  list.pop_back();
  return last;
}

bool asserts_only_type(const Json& schema) {
  return schema.is_object() &&
         std::ranges::none_of(schema.get_ref<const Json::object_t&>(), [](const auto& entry) {
           const Keyword* keyword = find_keyword(entry.first);
           return keyword != nullptr && keyword->role == Keyword::Role::assertion &&
                  entry.first != "type";
         });
}

}  // namespace

Choices::Facts& Choices::facts(const Demands* demands) {
  document_.budget().spend(1);
  if (const auto known = facts_.find(demands); known != facts_.end()) return known->second;
  Facts made = {document_.types(*demands)};
  if (const std::optional<JsonList> values = document_.values(*demands)) {
    made.constants.emplace();
    for (const Json* value : *values) {
      document_.budget().spend(8 +
                               made.constants->insert(text_of_constant(*value)).first->size() / 8);
    }
  }
  for (std::string& name : document_.required_names(*demands))
    made.required.insert(std::move(name));
  return facts_.emplace(demands, std::move(made)).first->second;
}

const Demands* Choices::property(const Demands* demands, const std::string& name) {
  document_.budget().spend(1 + name.size() / 16);
  const Demands*& known = facts(demands).properties[name];
  if (known == nullptr) known = document_.shared(document_.property(*demands, name));
  return known;
}

// By types, by constants, or by a property that either requires.
bool Choices::disjoint(const Demands* a, const Demands* b, Types among, int depth) {
  constexpr int kDeepestProperty = 2;
  const Facts& ours = facts(a);
  const Facts& theirs = facts(b);
  const Types common = ours.types & theirs.types & among;
  if (common == 0) return true;
  if (ours.constants && theirs.constants) {
    return std::ranges::none_of(*ours.constants, [&](const std::string& text) {
      document_.budget().spend(1 + text.size() / 64);
      return theirs.constants->contains(text);
    });
  }
  if (common != kObject || depth == kDeepestProperty) return false;
  const auto differs = [&](const std::string& name) {
    return disjoint(property(a, name), property(b, name), kAnyType, depth + 1);
  };
  return std::ranges::any_of(ours.required, differs) ||
         std::ranges::any_of(theirs.required, differs);
}

// A property for which each of two objects has its own constants.
std::optional<std::string> Choices::discriminator(const Demands* a, const Demands* b) {
  if ((facts(a).types & facts(b).types) != kObject) return std::nullopt;
  for (std::string& name : document_.listed_names(*a)) {
    const Demands* ours = property(a, name);
    const std::optional<std::set<std::string>>& constants = facts(ours).constants;
    if (!constants || constants->empty()) continue;
    const Demands* theirs = property(b, name);
    if (facts(theirs).constants && disjoint(ours, theirs)) return std::move(name);
  }
  return std::nullopt;
}

Choices::Overlap Choices::overlap(const Demands* demands, const Demands* negated) {
  if (disjoint(demands, negated)) return Overlap::none;
  document_.budget().spend(demands->size() * negated->size());
  const auto has_all = [](const auto& ours, const auto& theirs) {
    return std::ranges::all_of(
        theirs, [&](const auto& each) { return std::ranges::count(ours, each) > 0; });
  };
  const bool types_fit = (facts(demands).types & ~facts(negated).types) == 0;
  const auto is_met = [&](const Json* schema) {
    if (std::ranges::count(demands->schemas, schema) > 0) return true;
    document_.budget().spend(schema->size());
    return types_fit && asserts_only_type(*schema);
  };
  const bool all = std::ranges::all_of(negated->schemas, is_met) &&
                   has_all(demands->any_of, negated->any_of) &&
                   has_all(demands->one_of, negated->one_of) &&
                   has_all(demands->conditions, negated->conditions);
  return all ? Overlap::all : Overlap::some;
}

bool Choices::is_open(const Demands& demands) {
  return demands.has_choices() || std::ranges::any_of(demands.none_of, &Demands::has_choices);
}

Choices::Opened Choices::open(Demands demands) {
  Opened opened = {.without = std::move(demands)};
  Demands& rest = opened.without;
  if (!rest.any_of.empty()) {
    opened.keyword = "anyOf";
    for (const Json& option : *take_last(rest.any_of)) {
      opened.options.push_back(document_.with(rest, option));
    }
  } else if (!rest.one_of.empty()) {
    open_one_of(opened, *take_last(rest.one_of));
  } else if (!rest.conditions.empty()) {
    open_condition(opened, take_last(rest.conditions));
  } else {
    open_exclusions(opened);
  }
  return opened;
}

void Choices::open_one_of(Opened& opened, const Json& choice) {
  opened.keyword = "oneOf";
  for (const Json& option : choice)
    opened.relaxed.push_back(document_.with(opened.without, option));
  opened.options = opened.relaxed;
  constexpr int kLastExclusiveLevel = 1;
  constexpr size_t kMostAlwaysCompared = 8;
  const bool may_negate = document_.level() <= kLastExclusiveLevel;
  if (!may_negate && choice.size() > kMostAlwaysCompared) return document_.give_up("oneOf");
  DemandsList others;
  for (const Json& option : choice) others.push_back(document_.negated(option, "oneOf"));
  for (size_t i = 0; i < others.size(); ++i) {
    const Demands* own = document_.shared(opened.options[i]);
    for (size_t j = 0; j < others.size(); ++j) {
      if (i == j || disjoint(own, others[j])) continue;
      // Pydantic reads a union by its tag, even by one that has a default.
      if (const std::optional<std::string> tag = discriminator(own, others[j])) {
        opened.options[i] = document_.with(std::move(opened.options[i]), document_.requiring(*tag));
        own = document_.shared(opened.options[i]);
        continue;
      }
      if (!may_negate) return document_.give_up("oneOf");
      opened.options[i].none_of.push_back(others[j]);
      opened.negation = &choice;
    }
  }
}

void Choices::open_condition(Opened& opened, const Condition& condition) {
  opened.keyword = condition.keyword;
  const Demands& rest = opened.without;
  const Demands* own = document_.shared(rest);
  const Demands* test = document_.negated(*condition.test, condition.keyword);
  Demands failing =
      condition.otherwise == nullptr ? rest : document_.with(rest, *condition.otherwise);
  if (disjoint(own, test)) return opened.options.push_back(std::move(failing));
  opened.negation = condition.test;
  opened.relaxed = {rest};
  failing.none_of.push_back(test);
  opened.options.push_back(std::move(failing));
  const bool is_never_met = condition.then != nullptr && *condition.then == false;
  if (is_never_met || disjoint(own, test, document_.written_types(rest))) return;
  Demands meeting = document_.with(rest, *condition.test);
  if (condition.then != nullptr) meeting = document_.with(std::move(meeting), *condition.then);
  opened.options.push_back(std::move(meeting));
}

// To fail a choice is to fail every option. Only a `not` in what must fail leaves two ways.
void Choices::open_exclusions(Opened& opened) {
  Demands& rest = opened.without;
  DemandsList pending = std::exchange(rest.none_of, {});
  opened.keyword = (*std::ranges::find_if(pending, &Demands::has_choices))->negated_by;
  const Demands* own = document_.shared(rest);
  const auto needs_only_own_names = [&](const Demands* negated) {
    document_.budget().spend(required(own).size() + required(negated).size());
    return std::ranges::includes(required(own), required(negated));
  };
  DemandsList kept;
  const Demands* forked = nullptr;
  for (std::set<const Demands*> seen; !pending.empty();) {
    const Demands* next = take_last(pending);
    if (!seen.insert(next).second || disjoint(own, next)) continue;
    Demands inner = *next;
    if (!inner.any_of.empty() || !inner.one_of.empty()) {
      for (const Json& option : *take_last(inner.any_of.empty() ? inner.one_of : inner.any_of)) {
        pending.push_back(document_.shared(document_.with(inner, option)));
      }
    } else if (!inner.conditions.empty() && !needs_only_own_names(next)) {
      // Leaving out such a name is the plain way to fail it.
      inner.conditions.clear();
      pending.push_back(document_.shared(std::move(inner)));
    } else if (!inner.conditions.empty() && forked == nullptr) {
      forked = next;
    } else {
      kept.push_back(next);
    }
  }
  Demands option = rest;
  option.none_of = std::move(kept);
  if (forked != nullptr) {
    Demands plain = *forked;
    opened.options.push_back(document_.with(option, *take_last(plain.conditions).test));
    option.none_of.push_back(document_.shared(std::move(plain)));
  }
  opened.options.push_back(std::move(option));
}

std::vector<const Demands*> Choices::closed_options(Demands demands) {
  DemandsList closed;
  std::set<const Demands*> seen;
  for (DemandsList pending = {document_.shared(std::move(demands))}; !pending.empty();) {
    const Demands* next = take_last(pending);
    if (!seen.insert(next).second) continue;
    if (!is_open(*next)) {
      closed.push_back(next);
      continue;
    }
    Opened opened = open(*next);
    for (Demands& option : opened.options) pending.push_back(document_.shared(std::move(option)));
  }
  std::ranges::reverse(closed);
  return closed;
}

DemandsList Choices::exclusions(const Demands& demands, Types type) {
  DemandsList found;
  if (demands.none_of.empty()) return found;
  const Demands* own = document_.shared(demands);
  for (const Demands* negated : demands.none_of) {
    if (disjoint(own, negated, type)) continue;
    const std::optional<JsonList> values = document_.values(*negated);
    if (!values) found.push_back(negated);
    for (const Json* value : values.value_or(JsonList())) {
      if (type_of(*value) != type) continue;
      found.push_back(document_.shared(document_.with(*negated, document_.shape_of(*value))));
    }
  }
  return found;
}

}  // namespace tokenmill::grammar
