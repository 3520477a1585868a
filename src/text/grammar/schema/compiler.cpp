#include "text/grammar/schema/compiler.h"

#include <algorithm>
#include <set>

#include "text/grammar/regex.h"
#include "text/grammar/schema/numbers.h"
#include "text/grammar/schema/one_of.h"
#include "text/grammar/schema/parameters.h"
#include "text/grammar/schema/strings.h"

namespace tokenmill::grammar {
namespace {

constexpr int kLongestIndent = 32;

/// A schema that only `value` satisfies, which is an array or an object.
Json schema_of_shape(const Json& value) {
  const auto constant = [](const Json& inner) { return Json::object({{"const", inner}}); };
  if (value.is_array()) {
    Json prefix = Json::array();
    for (const Json& inner : value) prefix.push_back(constant(inner));
    return Json::object(
        {{"prefixItems", std::move(prefix)}, {"items", false}, {"minItems", value.size()}});
  }
  Json::object_t properties;
  properties.reserve(value.size());
  Json names = Json::array();
  for (const auto& [name, inner] : value.get_ref<const Json::object_t&>()) {
    properties.emplace_back(name, constant(inner));
    names.push_back(name);
  }
  return Json::object({{"properties", std::move(properties)},
                       {"required", std::move(names)},
                       {"additionalProperties", false}});
}

/// Makes one rule for each set of demands that a value can meet. Rules are filled in from a queue,
/// so a schema may be recursive, and its depth costs no stack.
class SchemaCompiler {
 public:
  SchemaCompiler(Builder& builder, const Json& schema)
      : out_(builder), budget_(builder.budget()), root_(schema), document_(schema, budget_) {}

  Rule compile(Notation notation) {
    if (notation == Notation::parameters) bare_ = bare_parameters(root_);
    const Rule indent = out_.character_rule({{'\t', '\t'}, {' ', ' '}}, Spelling::plain);
    blank_ = out_.rule_of([&](Node from) { return out_.optional(from, " "); });
    out_.link(out_.repeat(out_.literal(blank_.start, "\n"), indent, {0, kLongestIndent}),
              blank_.end());

    const Rule root = rule_for(document_.with({}, root_), notation);
    while (!queue_.empty()) {
      const Task task = std::move(queue_.front());
      queue_.pop_front();
      fill(task);
    }
    return root;
  }

 private:
  struct Task {
    Demands demands;
    Notation notation;
    Rule rule;

    bool allows(Types types) const {
      if (notation == Notation::json) return true;
      return (types & (is_bare() ? kString | kNull : kObject)) != 0;
    }
    bool is_bare() const {
      return notation == Notation::bare || notation == Notation::bare_not_null;
    }
  };

  struct Member {
    Rule rule;
    bool required;
  };

  Rule rule_for(Demands demands, Notation notation = Notation::json) {
    JsonList key = demands.schemas;
    key.insert(key.end(), demands.any_of.begin(), demands.any_of.end());
    key.insert(key.end(), demands.one_of.begin(), demands.one_of.end());
    std::ranges::sort(key);
    budget_.spend(8 + 2 * key.size());
    const auto [entry, is_new] = rules_.try_emplace({std::move(key), notation});
    if (is_new) queue_.push_back({std::move(demands), notation, entry->second = out_.rule()});
    return entry->second;
  }

  void fill(const Task& task) {
    if (!task.demands.any_of.empty() || !task.demands.one_of.empty()) return add_options(task);
    Types types = document_.types(task.demands);
    if (const std::optional<JsonList> values = document_.values(task.demands)) {
      return add_values(task, *values, types);
    }
    // Whoever describes members or elements wants no number, though it would be valid.
    const auto has = [&](const char* name) {
      return !document_.keywords(task.demands, name).empty();
    };
    if (types == kAnyType && has("properties")) types = kObject;
    if (types == kAnyType && task.allows(kArray) && (has("items") || has("prefixItems"))) {
      types = kArray;
    }

    const auto wants = [&](Types some) { return (types & some) != 0 && task.allows(some); };
    if (wants(kNull)) add_literal(task, "null");
    if (wants(kBoolean)) add_literal(task, "true");
    if (wants(kBoolean)) add_literal(task, "false");
    if (wants(kInteger)) add_number(task, (types & kFraction) != 0);
    if (wants(kString)) add_string(task);
    if (wants(kArray)) add_array(task.demands, task.rule);
    if (wants(kObject)) add_object(task.demands, task.notation, task.rule);
  }

  void add_options(const Task& task) {
    Demands rest = task.demands;
    const bool any = !rest.any_of.empty();
    JsonList& open = any ? rest.any_of : rest.one_of;
    const Json& choice = *open.back();
    open.pop_back();
    std::vector<Demands> options;
    if (any) {
      for (const Json& option : choice) options.push_back(document_.with(rest, option));
    } else {
      options = exclusive_options(document_, rest, choice);
    }
    for (Demands& option : options) {
      const Rule rule = rule_for(std::move(option), task.notation);
      out_.link(out_.call(task.rule.start, rule), task.rule.end());
    }
  }

  void add_literal(const Task& task, std::string_view text) {
    out_.link(out_.literal(task.rule.start, text), task.rule.end());
  }

  /// The strings among `values` that the other demands admit.
  Dfa listed_strings(const Demands& demands, const JsonList& values) {
    const StringDemands strings(document_, demands);
    std::vector<std::string> words;
    for (const Json* value : values) {
      const auto* text = value->get_ptr<const std::string*>();
      if (text == nullptr) continue;
      budget_.spend(text->size() * demands.schemas.size());
      if (strings.admits(*text)) words.push_back(*text);
    }
    return Dfa::of_words(words, budget_);
  }

  void add_values(const Task& task, const JsonList& values, Types types) {
    if ((types & kString) != 0 && task.allows(kString)) {
      add_texts(task, listed_strings(task.demands, values));
    }
    for (const Json* value : values) {
      const Types type = type_of(*value);
      if (type == kString || (type & types) == 0 || !task.allows(type)) continue;
      if (value->is_structured()) {
        budget_.spend(4 * dump_json(*value).size());
        const Demands shaped =
            document_.with(task.demands, document_.keep(schema_of_shape(*value)));
        if (type == kArray) add_array(shaped, task.rule);
        if (type == kObject) add_object(shaped, task.notation, task.rule);
      } else if (!value->is_number() || NumberDemands(document_, task.demands).admits(*value)) {
        add_literal(task, dump_json(*value));
      }
    }
  }

  void add_number(const Task& task, bool fractions) {
    const NumberDemands numbers(document_, task.demands);
    const auto add = [&](Node from) {
      return out_.text(from, numbers.texts(fractions, budget_), Spelling::plain);
    };
    if (numbers.any()) return out_.link(add(task.rule.start), task.rule.end());
    std::optional<Rule>& shared = fractions ? any_number_ : any_integer_;
    if (!shared) shared = out_.rule_of(add);
    out_.link(out_.call(task.rule.start, *shared), task.rule.end());
  }

  void add_string(const Task& task) {
    const StringDemands strings(document_, task.demands);
    if (task.is_bare() || !strings.only_length()) {
      return add_texts(task, strings.texts(budget_));
    }
    const Rule character = out_.character_rule(CharSet::all(), Spelling::json);
    const Node inside =
        out_.repeat(out_.literal(task.rule.start, "\""), character, strings.length());
    out_.link(out_.literal(inside, "\""), task.rule.end());
  }

  void add_texts(const Task& task, const Dfa& texts) {
    if (!task.is_bare()) {
      return out_.link(quoted(task.rule.start, texts), task.rule.end());
    }
    Dfa inside = intersect(texts, texts_without(kParameterCloser, budget_), budget_);
    if (task.notation == Notation::bare_not_null) {
      const std::vector<std::string> nulls = {"null", "None"};
      inside = subtract(inside, Dfa::of_words(nulls, budget_), budget_);
    }
    out_.link(out_.text(task.rule.start, inside, Spelling::plain), task.rule.end());
  }

  Node quoted(Node from, const Dfa& texts) {
    return out_.literal(out_.text(out_.literal(from, "\""), texts, Spelling::json), "\"");
  }

  /// An element or a member, with what comes before it.
  Node listed(Node from, bool first, Rule entry) {
    return out_.call(out_.call(out_.literal(from, first ? "" : ","), blank_), entry);
  }

  void add_array(const Demands& demands, Rule rule) {
    const Count size = document_.count(demands, "minItems", "maxItems");
    const bool limited = size.most != Count::kUnlimited;
    for (const Json* unique : document_.keywords(demands, "uniqueItems", kBoolean)) {
      if (unique->get<bool>() && (!limited || size.most > 1)) {
        refuse_keyword("uniqueItems", "cannot be enforced");
      }
    }
    Node at = out_.literal(rule.start, "[");
    if (size.least == 0) out_.link(out_.literal(at, "]"), rule.end());
    const Node last = out_.node();
    out_.link(out_.literal(out_.call(last, blank_), "]"), rule.end());

    const auto prefix = static_cast<int64_t>(std::max<size_t>(1, document_.prefix_size(demands)));
    for (int64_t i = 0; i < prefix; ++i) {
      if (i == size.most) return;
      at = listed(at, i == 0, rule_for(document_.element(demands, i)));
      if (i + 1 >= size.least) out_.link(at, last);
    }
    const Rule element = rule_for(document_.element(demands, prefix));
    const Rule another = out_.rule_of([&](Node from) { return listed(from, false, element); });
    const Count more = {std::max<int64_t>(0, size.least - prefix),
                        limited ? size.most - prefix : Count::kUnlimited};
    out_.link(out_.repeat(at, another, more), last);
  }

  /// Those of `propertyNames`.
  Demands demands_on_names(const Demands& demands) {
    Demands names;
    for (const Json* schema : document_.keywords(demands, "propertyNames", kObject | kBoolean)) {
      names = document_.with(std::move(names), *schema);
    }
    if (!names.any_of.empty() || !names.one_of.empty()) {
      refuse_keyword("propertyNames", "cannot be enforced with 'anyOf' or 'oneOf' in it");
    }
    return names;
  }

  /// The names that get a place of their own, where they can come only once.
  std::vector<std::string> member_names(const Demands& demands, const Demands& on_names) {
    std::vector<std::string> names = document_.listed_names(demands);
    std::set<std::string> seen(names.begin(), names.end());
    for (const Json* value : document_.values(on_names).value_or(JsonList())) {
      const auto* name = value->get_ptr<const std::string*>();
      if (name != nullptr && seen.insert(*name).second) names.push_back(*name);
    }
    return names;
  }

  Dfa allowed_names(const Demands& names) {
    if ((document_.types(names) & kString) == 0) return Dfa::of_words({}, budget_);
    if (const auto values = document_.values(names)) return listed_strings(names, *values);
    return StringDemands(document_, names).texts(budget_);
  }

  Node after_name(Node from, Rule value) {
    return out_.call(out_.optional(out_.literal(from, ":"), " "), value);
  }

  Node add_parameter(Node from, const std::string& name, Demands value) {
    if (name.find('>') != std::string::npos) return out_.node();
    Notation notation = Notation::json;
    if (const auto bare = bare_.find(name); bare != bare_.end()) {
      // Where null is valid, it does no harm that a string may be read as null.
      const bool may_be_misread = bare->second && (document_.types(value) & kNull) == 0;
      notation = may_be_misread ? Notation::bare_not_null : Notation::bare;
    }
    const Rule rule = rule_for(std::move(value), notation);
    from = out_.literal(from, fmt::format("{}{}>\n", kParameterOpener, name));
    return out_.literal(out_.call(from, rule), fmt::format("\n{}\n", kParameterCloser));
  }

  /// Members whose names are not listed. Empty if there may be none, or if the schema lists
  /// properties and is silent about others: nobody wants a model to invent more.
  std::optional<Rule> other_members(const Demands& demands, const Dfa& allowed,
                                    const std::vector<std::string>& listed_names) {
    std::set<std::string> patterns;
    for (const Json* each : document_.keywords(demands, "patternProperties", kObject)) {
      for (const auto& entry : each->get_ref<const Json::object_t&>()) patterns.insert(entry.first);
    }
    constexpr size_t kMostPatterns = 6;
    if (patterns.size() > kMostPatterns) {
      refuse_keyword("patternProperties", fmt::format("may have {} patterns", kMostPatterns));
    }
    if (patterns.empty() && !document_.keywords(demands, "properties").empty() &&
        document_.keywords(demands, "additionalProperties").empty()) {
      return std::nullopt;
    }
    std::optional<Rule> rule;
    for (unsigned subset = 0; subset < 1U << patterns.size(); ++subset) {
      std::vector<std::string> matched;
      unsigned bit = 0;
      for (const std::string& pattern : patterns) {
        if ((subset >> bit++ & 1) != 0) matched.push_back(pattern);
      }
      Demands value = document_.other_property(demands, matched);
      if (document_.types(value) == 0) continue;
      Dfa names = subtract(allowed, Dfa::of_words(listed_names, budget_), budget_);
      for (const std::string& pattern : patterns) {
        const Dfa& some = document_.pattern(pattern, "patternProperties");
        names = std::ranges::count(matched, pattern) > 0 ? intersect(names, some, budget_)
                                                         : subtract(names, some, budget_);
      }
      if (!rule) rule = out_.rule();
      const Node named = quoted(rule->start, names);
      out_.link(after_name(named, rule_for(std::move(value))), rule->end());
    }
    return rule;
  }

  void add_object(const Demands& demands, Notation notation, Rule rule) {
    const bool tags = notation == Notation::parameters;
    const Demands on_names = demands_on_names(demands);
    const Dfa allowed = allowed_names(on_names);
    const std::vector<std::string> names = member_names(demands, on_names);
    const std::vector<std::string> required_list = document_.required_names(demands);
    const std::set<std::string> required(required_list.begin(), required_list.end());
    std::vector<Member> members;
    for (const std::string& name : names) {
      const Rule member = out_.rule_of([&](Node from) {
        if (!allowed.matches(name)) return out_.node();
        Demands value = document_.property(demands, name);
        if (tags) return add_parameter(from, name, std::move(value));
        return after_name(out_.literal(from, dump_json(name)), rule_for(std::move(value)));
      });
      members.push_back({member, required.contains(name)});
    }
    const std::optional<Rule> other = tags ? std::nullopt : other_members(demands, allowed, names);
    const Count size = document_.count(demands, "minProperties", "maxProperties");
    // There may be no second name for an unlisted member.
    if (size.least > std::ssize(members) + (other ? 1 : 0)) {
      refuse_keyword("minProperties", "cannot be enforced beyond the listed properties and one");
    }
    add_members(rule, members, other, size, tags);
  }

  void add_members(Rule rule, const std::vector<Member>& members, std::optional<Rule> other,
                   Count size, bool tags) {
    constexpr int64_t kMostOthersCounted = 256;
    const bool limited = size.most != Count::kUnlimited;
    const int64_t top = limited ? std::min(size.most, std::ssize(members) + kMostOthersCounted)
                                : std::max<int64_t>(1, size.least);
    // There is a node for each count of members so far, up to the top that matters.
    const auto new_nodes = [&] {
      std::vector<Node> nodes;
      while (std::ssize(nodes) <= top) nodes.push_back(out_.node());
      return nodes;
    };
    const auto add = [&](const std::vector<Node>& from, const std::vector<Node>& to, int64_t count,
                         Rule member) {
      if (limited && count == top) return;
      const Node end =
          tags ? out_.call(from[count], member) : listed(from[count], count == 0, member);
      out_.link(end, to[std::min(count + 1, top)]);
    };
    std::vector<Node> at = new_nodes();
    out_.link(other ? out_.open_map(rule.start) : out_.literal(rule.start, tags ? "" : "{"), at[0]);
    for (const Member& member : members) {
      std::vector<Node> next = new_nodes();
      for (int64_t count = 0; count <= top; ++count) {
        add(at, next, count, member.rule);
        if (!member.required) out_.link(at[count], next[count]);
      }
      at = std::move(next);
    }
    for (int64_t count = 0; count <= top; ++count) {
      if (other && count + 1 >= size.least) add(at, at, count, *other);
      if (count < size.least) continue;
      const Node last = tags || count == 0 ? at[count] : out_.call(at[count], blank_);
      out_.link(out_.literal(last, tags ? "" : "}"), rule.end());
    }
  }

  Builder& out_;
  Budget& budget_;
  const Json& root_;
  SchemaDocument document_;
  BareParameters bare_;
  std::map<std::pair<JsonList, Notation>, Rule> rules_;
  std::deque<Task> queue_;
  Rule blank_;
  std::optional<Rule> any_number_;
  std::optional<Rule> any_integer_;
};

}  // namespace

Rule add_schema(Builder& builder, const Json& schema, Notation notation) {
  return SchemaCompiler(builder, schema).compile(notation);
}

}  // namespace tokenmill::grammar
