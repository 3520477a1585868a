#include "text/grammar/schema/arrays.h"

#include <algorithm>

#include "text/grammar/schema/values.h"

namespace tokenmill::grammar {
namespace {

/// The parts of `ranges` that lie outside `hole`.
std::vector<Count> counts_without(const std::vector<Count>& ranges, Count hole) {
  std::vector<Count> left;
  for (const Count& range : ranges) {
    if (range.least < hole.least) {
      left.push_back({range.least, range.contains(hole.least) ? hole.least - 1 : range.most});
    }
    const int64_t after = std::max(range.least, hole.most + 1);
    if (hole.most != Count::kUnlimited && range.contains(after))
      left.push_back({after, range.most});
  }
  return left;
}

/// An array fails negated demands by its size, or by one of the elements that come first.
class ArrayCompiler {
 public:
  ArrayCompiler(SchemaRules& rules, const Demands& demands)
      : rules_(rules),
        out_(rules.out),
        document_(rules.document),
        demands_(demands),
        size_(size_of(demands)),
        prefix_(static_cast<int64_t>(std::max<size_t>(1, document_.prefix_size(demands)))) {}

  void compile(Rule rule) {
    is_set_ = wants_set() && can_be_set();
    const DemandsList negated = rules_.choices.exclusions(demands_, kArray);
    for (const Demands* each : negated) {
      prefix_ = std::max(prefix_, static_cast<int64_t>(document_.prefix_size(*each)));
    }
    const Node first = is_set_ ? out_.open_set(rule.start) : out_.literal(rule.start, "[");
    const Node last = out_.node();
    out_.link(out_.literal(out_.call(last, rules_.blank), "]"), rule.end());
    if (may_end(0, negated)) out_.link(out_.literal(first, "]"), rule.end());

    Layer layer = {{negated, first}};
    for (int64_t i = 0; i < prefix_; ++i) {
      if (i == size_.most) return;
      layer = add_element(layer, i);
      for (const auto& [unfailed, at] : layer) {
        if (i + 1 < prefix_ && may_end(i + 1, unfailed)) out_.link(at, last);
      }
    }
    const Rule value = rules_.rule_for(element(prefix_));
    const Rule another = out_.rule_of([&](Node from) { return rules_.listed(from, false, value); });
    for (const auto& [unfailed, at] : layer) {
      std::vector<Count> sizes = counts_without({size_}, {0, prefix_ - 1});
      for (const Demands* each : unfailed) {
        rules_.budget.spend(sizes.size());
        sizes = counts_without(sizes, size_of(*each));
      }
      for (const auto [least, most] : sizes) {
        const Count more = {least - prefix_, most == Count::kUnlimited ? most : most - prefix_};
        out_.link(out_.repeat(at, another, more), last);
      }
    }
  }

 private:
  /// Where an array stands after some elements, by what it has not failed yet.
  using Layer = std::vector<std::pair<DemandsList, Node>>;

  Count size_of(const Demands& demands) { return document_.count(demands, "minItems", "maxItems"); }

  bool may_end(int64_t size, const DemandsList& unfailed) {
    return size_.contains(size) && std::ranges::none_of(unfailed, [&](const Demands* each) {
             return size_of(*each).contains(size);
           });
  }

  Demands element(int64_t index) {
    Demands value = document_.element(demands_, index);
    value.in_set |= is_set_;
    return value;
  }

  bool wants_set() {
    return (size_.most == Count::kUnlimited || size_.most > 1) &&
           std::ranges::any_of(document_.keywords(demands_, "uniqueItems", kBoolean),
                               [](const Json* unique) { return unique->get<bool>(); });
  }

  /// A matcher looks only one element ahead, so any that is needed must have a value left.
  bool can_be_set() {
    for (int64_t i = 1; i < size_.least && i <= prefix_; ++i) {
      const int64_t needed = i == prefix_ ? size_.least : i + 1;
      Demands value = element(i);
      value.in_set = true;
      if (count_values(rules_.choices, document_, std::move(value), needed) == needed) continue;
      document_.give_up("uniqueItems",
                        "cannot be enforced where items have too few values for 'minItems'");
      return false;
    }
    return true;
  }

  Layer add_element(const Layer& layer, int64_t index) {
    const Demands* value = document_.shared(element(index));
    Layer next;
    for (const auto& [unfailed, at] : layer) {
      DemandsList inner;
      for (const Demands* each : unfailed)
        inner.push_back(document_.shared(document_.element(*each, index)));
      for (SchemaRules::Variant& variant : rules_.variants(value, inner)) {
        DemandsList left;
        for (size_t i = 0; i < unfailed.size(); ++i) {
          if (!variant.fails[i]) left.push_back(unfailed[i]);
        }
        const Node end = rules_.listed(at, index == 0, rules_.rule_for(std::move(variant.value)));
        rules_.budget.spend(next.size());
        const auto known = std::ranges::find(next, left, &Layer::value_type::first);
        if (known == next.end()) {
          next.emplace_back(std::move(left), end);
        } else {
          out_.link(end, known->second);
        }
      }
    }
    return next;
  }

  SchemaRules& rules_;
  Builder& out_;
  SchemaDocument& document_;
  const Demands& demands_;
  const Count size_;
  int64_t prefix_;  ///< Elements from here on are all alike.
  bool is_set_ = false;
};

}  // namespace

void add_array(SchemaRules& rules, const Demands& demands, Rule rule) {
  ArrayCompiler(rules, demands).compile(rule);
}

}  // namespace tokenmill::grammar
