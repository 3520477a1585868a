#include "text/grammar/schema/one_of.h"

#include <algorithm>
#include <set>

namespace tokenmill::grammar {
namespace {

/// Whether types or constants show that no value satisfies both.
bool share_no_value(SchemaDocument& document, const Demands& a, const Demands& b) {
  if ((document.types(a) & document.types(b)) == 0) return true;
  const std::optional<JsonList> ours = document.values(a);
  const std::optional<JsonList> theirs = document.values(b);
  if (!ours || !theirs) return false;
  document.budget().spend(ours->size() * theirs->size());
  return std::ranges::none_of(*ours, [&](const Json* value) {
    // Objects compare by the order of their members here, so unequal ones may still be the same.
    return value->is_structured() ||
           std::ranges::any_of(*theirs, [&](const Json* other) { return *other == *value; });
  });
}

/// A property that no object can have and satisfy both, and that one of them requires or that
/// both can be made to have.
std::optional<std::string> find_discriminator(SchemaDocument& document, const Demands& a,
                                              const Demands& b) {
  for (const Demands* side : {&a, &b}) {
    for (const std::string& name : document.required_names(*side)) {
      if (share_no_value(document, document.property(a, name), document.property(b, name))) {
        return name;
      }
    }
  }
  for (const std::string& name : document.listed_names(a)) {
    const Demands ours = document.property(a, name);
    const Demands theirs = document.property(b, name);
    if (document.values(ours) && document.values(theirs) &&
        share_no_value(document, ours, theirs)) {
      return name;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Demands> exclusive_options(SchemaDocument& document, const Demands& rest,
                                       const Json& options) {
  std::vector<Demands> each;
  for (const Json& option : options) each.push_back(document.with(rest, option));
  const auto requires_name = [&](const Demands& demands, const std::string& name) {
    return std::ranges::count(document.required_names(demands), name) > 0;
  };
  std::vector<std::set<std::string>> needed(each.size());
  for (size_t i = 0; i < each.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      document.budget().spend(8);
      if (share_no_value(document, each[i], each[j])) continue;
      std::optional<std::string> name;
      if ((document.types(each[i]) & document.types(each[j])) == kObject) {
        name = find_discriminator(document, each[i], each[j]);
      }
      if (!name) {
        refuse_keyword("oneOf",
                       "is enforced only if types, constants or a property tell its options "
                       "apart; use 'anyOf'");
      }
      if (requires_name(each[i], *name) || requires_name(each[j], *name)) continue;
      needed[i].insert(*name);
      needed[j].insert(*name);
    }
  }
  for (size_t i = 0; i < each.size(); ++i) {
    if (needed[i].empty()) continue;
    Json schema;
    for (const std::string& name : needed[i]) schema["required"].push_back(name);
    each[i] = document.with(std::move(each[i]), document.keep(std::move(schema)));
  }
  return each;
}

}  // namespace tokenmill::grammar
