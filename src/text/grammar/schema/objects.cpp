#include "text/grammar/schema/objects.h"

#include <algorithm>
#include <tuple>

#include "text/grammar/schema/members.h"

namespace tokenmill::grammar {
namespace {

/// What an object can still do, from some listed member on, to fail negated demands. Demands that
/// ask the same from there on share one, or each combination of them would need its own nodes.
struct WaysToFail {
  bool by_absence = false;         ///< Of that member.
  const Demands* value = nullptr;  ///< On that member, if a value of it can fail them.
  int later = -1;          ///< The ways from the next member on. The following come after all.
  bool by_others = false;  ///< By any member that is not listed.
  int64_t least = 0;       ///< By a size outside this range.
  int64_t most = Count::kUnlimited;

  auto operator<=>(const WaysToFail&) const = default;
};

/// Lays out the members in their order, with a node for each count of members so far, up to the top
/// that matters, and each set of negated demands that are not failed yet.
class ObjectCompiler {
 public:
  ObjectCompiler(SchemaRules& rules, const Demands& demands, Notation notation)
      : rules_(rules),
        out_(rules.out),
        document_(rules.document),
        choices_(rules.choices),
        tags_(notation == Notation::parameters),
        negated_(choices_.exclusions(demands, kObject)),
        members_(members_of(choices_, document_, document_.shared(demands), negated_, tags_)),
        size_(size_of(demands)) {}

  void compile(Rule rule) {
    fit_size();
    std::vector<int> unfailed;
    for (const Demands* each : negated_) {
      if (!is_failed_anyway(each)) unfailed.push_back(ways_to_fail(each));
    }
    const bool is_map = !members_.others.empty();
    Layer layer;
    if (const std::optional<Stage> first = stage(0, std::move(unfailed))) {
      layer[*first] =
          is_map ? out_.open_map(rule.start) : out_.literal(rule.start, tags_ ? "" : "{");
    }
    for (const Members::Listed& member : members_.listed) layer = add_listed(layer, member);
    if (is_map) add_others(layer);
    for (const auto& [reached, at] : layer) {
      const int64_t count = reached.first;
      const bool is_exact = count < top_ || limited();
      const auto is_failed = [&](int each) {
        const WaysToFail& ways = ways_[each];
        return (is_exact && count < ways.least) ||
               (ways.most != Count::kUnlimited && count > ways.most);
      };
      if (count < size_.least || !std::ranges::all_of(reached.second, is_failed)) continue;
      const Node last = tags_ || count == 0 ? at : out_.call(at, rules_.blank);
      out_.link(out_.literal(last, tags_ ? "" : "}"), rule.end());
    }
  }

 private:
  /// A count of members, and indices into `ways_`.
  using Stage = std::pair<int64_t, std::vector<int>>;
  using Layer = std::map<Stage, Node>;

  static constexpr int kNoWay = -1;
  static constexpr int64_t kMostOthersCounted = 256;

  bool limited() const { return size_.most != Count::kUnlimited; }

  Count size_of(const Demands& demands) {
    return document_.count(demands, "minProperties", "maxProperties");
  }

  void fit_size() {
    const int64_t listed = std::ssize(members_.listed);
    if (size_.least > 1) {
      other_names_ = 0;
      for (const Members::Others& others : members_.others) {
        other_names_ += others.names.count(kMostOthersCounted, rules_.budget);
      }
      other_names_ = std::min(other_names_, kMostOthersCounted);
    }
    if (size_.least > listed + (members_.others.empty() ? 0 : other_names_)) {
      document_.give_up("minProperties", "asks for more properties than can be given");
      size_.least = 0;
      other_names_ = 1;
    }
    top_ = limited() ? std::min(size_.most, listed + kMostOthersCounted)
                     : std::max<int64_t>(1, size_.least);
  }

  bool is_failed_anyway(const Demands* negated) {
    std::set<std::string> missing = choices_.required(negated);
    rules_.budget.spend(members_.listed.size() + 4 * missing.size());
    for (const auto& [name, value, required] : members_.listed) {
      if (value != nullptr) missing.erase(name);
    }
    return !missing.empty();
  }

  int number(const WaysToFail& ways) {
    if (ways == WaysToFail()) return kNoWay;
    const auto [entry, is_new] = numbers_.try_emplace(ways, static_cast<int>(ways_.size()));
    if (is_new) ways_.push_back(ways);
    return entry->second;
  }

  /// From the first member on.
  int ways_to_fail(const Demands* negated) {
    constexpr int64_t kLargestSizeFailed = 16;
    const Count size = size_of(*negated);
    if (!limited()) {
      top_ = std::max(top_, std::min(std::max(size.least, size.most + 1), kLargestSizeFailed));
    }
    const auto fails = [&](const Members::Others& others) {
      const Demands* theirs = document_.shared(document_.other_property(*negated, {}));
      return choices_.overlap(others.value, theirs) == Choices::Overlap::none;
    };
    const bool by_others = !members_.others.empty() &&
                           !document_.has(*negated, "patternProperties") &&
                           std::ranges::all_of(members_.others, fails);
    int later = number({.by_others = by_others, .least = size.least, .most = size.most});
    for (size_t i = members_.listed.size(); i-- > 0;) {
      const auto& [name, value, required] = members_.listed[i];
      WaysToFail ways = {!required && choices_.required(negated).contains(name), nullptr, later};
      if (value != nullptr) {
        const Demands* theirs = choices_.property(negated, name);
        if (choices_.overlap(value, theirs) != Choices::Overlap::all) ways.value = theirs;
      }
      later = number(ways);
    }
    return later;
  }

  /// Empty if one of them can no longer be failed.
  std::optional<Stage> stage(int64_t count, std::vector<int> unfailed) {
    rules_.budget.spend(2 * unfailed.size());
    std::ranges::sort(unfailed);
    unfailed.erase(std::unique(unfailed.begin(), unfailed.end()), unfailed.end());
    if (!unfailed.empty() && unfailed[0] == kNoWay) return std::nullopt;
    return Stage(std::min(count, top_), std::move(unfailed));
  }

  Node node_of(Layer& layer, const Stage& reached) {
    const auto [entry, is_new] = layer.try_emplace(reached);
    return is_new ? entry->second = out_.node() : entry->second;
  }

  Node add_member(Node from, int64_t count, Rule member) {
    if (!tags_) return rules_.listed(from, count == 0, member);
    return out_.call(out_.literal(from, count == 0 ? "" : rules_.spelling.separator), member);
  }

  Layer add_listed(const Layer& layer, const Members::Listed& member) {
    Layer next;
    std::map<DemandsList, Rule> spelled;  // By what the value fails.
    for (const auto& [reached, at] : layer) {
      const auto& [count, unfailed] = reached;
      std::vector<int> if_absent;
      std::vector<int> if_present;
      std::vector<int> at_stake;
      DemandsList theirs;
      for (const int each : unfailed) {
        const WaysToFail& ways = ways_[each];
        if (!ways.by_absence) if_absent.push_back(ways.later);
        (ways.value == nullptr ? if_present : at_stake).push_back(ways.later);
        if (ways.value != nullptr) theirs.push_back(ways.value);
      }
      const std::optional<Stage> skipped = stage(count, std::move(if_absent));
      if (skipped && !member.required) out_.link(at, node_of(next, *skipped));
      if (member.value == nullptr || (limited() && count == top_)) continue;
      for (SchemaRules::Variant& variant : rules_.variants(member.value, theirs)) {
        std::vector<int> left = if_present;
        for (size_t i = 0; i < at_stake.size(); ++i) {
          if (!variant.fails[i]) left.push_back(at_stake[i]);
        }
        const std::optional<Stage> taken = stage(count + 1, std::move(left));
        if (!taken) continue;
        const auto [entry, is_new] = spelled.try_emplace(variant.value.none_of);
        if (is_new) entry->second = member_rule(member.name, std::move(variant.value));
        const Node end = add_member(at, count, entry->second);
        out_.link(end, node_of(next, *taken));
      }
    }
    return next;
  }

  void add_others(Layer& layer) {
    const Rule other = out_.rule();
    for (const Members::Others& others : members_.others) {
      const Node named = rules_.quoted(other.start, others.names);
      out_.link(after_name(named, rules_.rule_for(*others.value)), other.end());
    }
    std::vector<Stage> pending;
    for (const auto& entry : layer) pending.push_back(entry.first);
    while (!pending.empty()) {
      auto [count, unfailed] = std::move(pending.back());
      pending.pop_back();
      // The listed members are past, so the names that are left must do.
      if ((limited() && count == top_) || count + other_names_ < size_.least) continue;
      const Node end = add_member(layer.at({count, unfailed}), count, other);
      std::erase_if(unfailed, [&](int each) { return ways_[each].by_others; });
      const Stage taken = *stage(count + 1, std::move(unfailed));
      if (!layer.contains(taken)) pending.push_back(taken);
      out_.link(end, node_of(layer, taken));
    }
  }

  Node after_name(Node from, Rule value) {
    return out_.call(out_.optional(out_.literal(from, ":"), " "), value);
  }

  Rule member_rule(const std::string& name, Demands value) {
    return out_.rule_of([&](Node from) {
      if (tags_) return add_parameter(from, name, std::move(value));
      const Node named = out_.literal(from, dump_json(name));
      return after_name(named, rules_.rule_for(std::move(value)));
    });
  }

  Node add_parameter(Node from, const std::string& name, Demands value) {
    const ParameterSpelling& spelling = rules_.spelling;
    const bool in_tag = !spelling.before_name.empty();
    if (in_tag && name.find('>') != std::string::npos) return out_.node();
    const bool quoted = !in_tag && (name.empty() || name.find_first_of(" \t\r\n\"'`,:=<()[]{}") !=
                                                        std::string::npos);
    Notation notation = Notation::json;
    if (const auto bare = rules_.bare.find(name); bare != rules_.bare.end()) {
      // Where null is valid, it does no harm that a string may be read as null.
      const bool may_be_misread =
          bare->second && ((document_.types(value) & kNull) == 0 || !value.none_of.empty() ||
                           !value.conditions.empty());
      notation = may_be_misread ? Notation::bare_not_null : Notation::bare;
    }
    const Rule rule = rules_.rule_for(std::move(value), notation);
    from = out_.literal(from, fmt::format("{}{}{}", spelling.before_name,
                                          quoted ? dump_json(name) : name, spelling.after_name));
    return out_.literal(out_.call(from, rule), spelling.after_value);
  }

  SchemaRules& rules_;
  Builder& out_;
  SchemaDocument& document_;
  Choices& choices_;
  const bool tags_;
  const DemandsList negated_;
  const Members members_;
  Count size_;
  int64_t top_ = 0;
  int64_t other_names_ = 1;  ///< There are at least so many, if there are any.
  std::vector<WaysToFail> ways_;
  std::map<WaysToFail, int> numbers_;
};

}  // namespace

void add_object(SchemaRules& rules, const Demands& demands, Notation notation, Rule rule) {
  ObjectCompiler(rules, demands, notation).compile(rule);
}

}  // namespace tokenmill::grammar
