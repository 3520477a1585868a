#include "text/grammar/schema/rules.h"

#include <algorithm>

namespace tokenmill::grammar {

SchemaRules::SchemaRules(Builder& builder, const Json& schema, bool strict)
    : out(builder),
      budget(builder.budget()),
      document(schema, budget, strict ? nullptr : &builder.leniency()) {
  constexpr int kLongestIndent = 32;
  const Rule indent = out.character_rule({{'\t', '\t'}, {' ', ' '}}, Spelling::plain);
  blank = out.rule_of([&](Node from) { return out.optional(from, " "); });
  out.link(out.repeat(out.literal(blank.start, "\n"), indent, {0, kLongestIndent}), blank.end());
}

Rule SchemaRules::rule_for(Demands demands, Notation notation, size_t siblings) {
  const Demands* shared = document.shared(std::move(demands));
  const auto [entry, is_new] = rules_.try_emplace({shared, notation});
  if (is_new) queue.push_back({shared, notation, entry->second = out.rule(), siblings});
  return entry->second;
}

Node SchemaRules::listed(Node from, bool first, Rule entry) {
  return out.call(out.call(out.literal(from, first ? "" : ","), blank), entry);
}

Node SchemaRules::quoted(Node from, const Dfa& texts, Count length) {
  return out.literal(out.text(out.literal(from, "\""), texts, Spelling::json, length), "\"");
}

std::vector<SchemaRules::Variant> SchemaRules::variants(const Demands* value,
                                                        const DemandsList& negated) {
  constexpr size_t kMostCombined = 3;
  std::vector<Variant> found = {{*value, std::vector<bool>(negated.size())}};
  DemandsList contested;
  for (size_t i = 0; i < negated.size(); ++i) {
    const Choices::Overlap overlap = choices.overlap(value, negated[i]);
    found[0].fails[i] = overlap == Choices::Overlap::none;
    budget.spend(contested.size() / 8);
    if (overlap == Choices::Overlap::some && std::ranges::count(contested, negated[i]) == 0) {
      contested.push_back(negated[i]);
    }
  }
  // Of many, a value fails none or all, as their combinations would be too many.
  const bool combine = contested.size() <= kMostCombined;
  if (!combine) found.push_back(found[0]);
  for (const Demands* each : contested) {
    const size_t before = found.size();
    for (size_t i = 0; combine && i < before; ++i) found.push_back(found[i]);
    for (Variant& variant : std::span(found).subspan(combine ? before : 1)) {
      budget.spend(1 + negated.size() / 8);
      variant.value.none_of.push_back(each);
      for (size_t i = 0; i < negated.size(); ++i) {
        if (negated[i] == each) variant.fails[i] = true;
      }
    }
  }
  return found;
}

}  // namespace tokenmill::grammar
