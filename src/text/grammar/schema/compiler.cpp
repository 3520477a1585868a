#include "text/grammar/schema/compiler.h"

#include <algorithm>
#include <tuple>

#include "text/grammar/regex.h"
#include "text/grammar/schema/arrays.h"
#include "text/grammar/schema/numbers.h"
#include "text/grammar/schema/objects.h"
#include "text/grammar/schema/strings.h"
#include "text/grammar/schema/values.h"

namespace tokenmill::grammar {
namespace {

bool is_bare_notation(Notation notation) {
  return notation == Notation::bare || notation == Notation::bare_not_null;
}

Types types_written_in(Notation notation) {
  if (notation == Notation::json) return kAnyType;
  return is_bare_notation(notation) ? kString | kNull : kObject;
}

/// Fills in the rules of a schema.
class SchemaCompiler {
 public:
  SchemaCompiler(Builder& builder, const Json& schema, bool strict)
      : out_(builder),
        budget_(builder.budget()),
        start_(builder.mark()),
        root_(schema),
        rules_(builder, schema, strict),
        document_(rules_.document) {}

  Rule compile(Notation notation, const ParameterSpelling& spelling) {
    rules_.spelling = spelling;
    if (notation == Notation::parameters && !spelling.string_closer.empty()) {
      rules_.bare = bare_parameters(root_);
    }
    Demands demands = document_.with({}, root_);
    if (root_.contains("not") && document_.types(demands) == 0) {
      document_.give_up("not", "leaves no value");
      demands = {};
    }
    const Rule root = rules_.rule_for(std::move(demands), notation);
    fill_rules();
    while (relax_a_dead_negation()) {
    }
    return root;
  }

 private:
  using Task = SchemaRules::Task;

  static constexpr size_t kMostSiblings = 256;

  /// A part of the schema that says what values must not be, and the rules in which it does.
  struct Negation {
    struct Use {
      Task task;
      std::vector<Demands> relaxed;
      std::optional<Rule> relaxed_rule;
    };

    std::string_view keyword;
    std::vector<Use> uses;
  };

  void fill_rules() {
    while (!rules_.queue.empty()) {
      const Task task = rules_.queue.front();
      rules_.queue.pop_front();
      fill(task);
    }
  }

  // Not every way to fail a schema is found, and options of a `oneOf` often overlap by mistake.
  // Where that leaves no value at all, the member would silently never come.
  bool relax_a_dead_negation() {
    if (negations_.empty()) return false;
    const std::vector<bool> live = out_.live_nodes(start_);
    bool changed = false;
    for (Negation& negation : negations_) {
      if (std::ranges::any_of(negation.uses,
                              [&](const auto& use) { return live[use.task.rule.start]; })) {
        continue;
      }
      for (Negation::Use& use : negation.uses) {
        if (!use.relaxed_rule) {
          use.relaxed_rule = out_.rule();
          add_options({nullptr, use.task.notation, *use.relaxed_rule, use.task.siblings},
                      std::move(use.relaxed));
          changed = true;
        } else if (live[use.relaxed_rule->start]) {
          document_.give_up(negation.keyword,
                            negation.keyword == "oneOf"
                                ? "has no option that can be told from the others; use 'anyOf'"
                                : "leaves no value that can be written");
          add_call(use.task, *use.relaxed_rule);
          changed = true;
        }
      }
    }
    fill_rules();
    return changed;
  }

  void fill(const Task& task) {
    const Demands& demands = *task.demands;
    if (Choices::is_open(demands)) return add_choice(task);
    const Types allowed = types_written_in(task.notation);
    if (const std::optional<JsonList> values = admitted_values(document_, demands)) {
      return add_values(task, *values);
    }
    const Types types = document_.written_types(demands, allowed);
    if ((types & (kNull | kBoolean)) != 0) add_values(task, admitted_literals(document_, demands));
    if ((types & kInteger) != 0) add_number(task, (types & kFraction) != 0);
    if ((types & kString) != 0) add_string(task);
    if ((types & kArray) != 0) add_array(rules_, demands, task.rule);
    if ((types & kObject) != 0) add_object(rules_, demands, task.notation, task.rule);
  }

  void add_choice(const Task& task) {
    if (document_.types(*task.demands) == 0) return;
    Choices::Opened opened = rules_.choices.open(*task.demands);
    // Choices on one value multiply.
    if (document_.level() > 0 && task.siblings > 1 && opened.options.size() > 1 &&
        task.siblings * opened.options.size() > kMostSiblings >> (3 * (document_.level() - 1))) {
      document_.give_up(opened.keyword);
      return add_options(task, {std::move(opened.without)});
    }
    add_options(task, std::move(opened.options));
    if (opened.negation == nullptr) return;
    const auto [entry, is_new] = negation_numbers_.try_emplace(opened.negation, negations_.size());
    if (is_new) negations_.push_back({opened.keyword});
    negations_[entry->second].uses.push_back({task, std::move(opened.relaxed)});
  }

  void add_options(const Task& task, std::vector<Demands> options) {
    const size_t siblings = std::min(task.siblings * options.size(), kMostSiblings + 1);
    for (Demands& option : options) {
      add_call(task, rules_.rule_for(std::move(option), task.notation, siblings));
    }
  }

  void add_call(const Task& task, Rule callee) {
    out_.link(out_.call(task.rule.start, callee), task.rule.end());
  }

  void add_values(const Task& task, const JsonList& values) {
    const Types allowed = types_written_in(task.notation);
    if ((allowed & kString) != 0 && std::ranges::any_of(values, &Json::is_string)) {
      out_.link(add_texts(task.rule.start, task.notation, strings_among(values, budget_), {}),
                task.rule.end());
    }
    for (const Json* value : values) {
      const Types type = type_of(*value);
      if (type == kString || (type & allowed) == 0) continue;
      if (!value->is_structured()) {
        out_.link(out_.literal(task.rule.start, dump_json(*value)), task.rule.end());
        continue;
      }
      const Demands shaped = document_.with(*task.demands, document_.shape_of(*value));
      if (type == kArray) add_array(rules_, shaped, task.rule);
      if (type == kObject) add_object(rules_, shaped, task.notation, task.rule);
    }
  }

  /// Calls a rule that is made once for each `key`, since the same limits tend to come many times.
  template <typename Add>
  void add_shared(const Task& task, const std::string& key, const Add& add) {
    const auto [entry, is_new] = scalars_.try_emplace({key, task.notation, task.demands->none_of});
    if (is_new) entry->second = out_.rule_of(add);
    add_call(task, entry->second);
  }

  void give_up_any(const Demands& demands, std::initializer_list<std::string_view> keywords) {
    for (const std::string_view keyword : keywords) {
      if (document_.has(demands, keyword)) document_.give_up(keyword);
    }
  }

  void give_up_negations(const Demands& demands) {
    for (const Demands* negated : demands.none_of) document_.give_up(negated->negated_by);
  }

  void add_number(const Task& task, bool fractions) {
    NumberDemands numbers(document_, *task.demands);
    add_shared(task, fmt::format("number {} {}", fractions, numbers.key()), [&](Node from) {
      const auto make = [&](Budget& budget) { return numbers.texts(fractions, budget); };
      std::optional<Dfa> texts = document_.if_affordable(make);
      if (!texts) {
        give_up_any(*task.demands, {"multipleOf"});
        give_up_negations(*task.demands);
        numbers.keep_only_bounds();
        texts = make(budget_);
      }
      return out_.text(from, *texts, Spelling::plain);
    });
  }

  void add_string(const Task& task) {
    const StringDemands strings(document_, *task.demands);
    add_shared(task, "string " + strings.key(), [&](Node from) {
      std::optional<Dfa> shape;
      if (!strings.only_length()) {
        shape = document_.if_affordable([&](Budget& budget) { return strings.shape(budget); });
        if (!shape) give_up_any(*task.demands, {"pattern", "format"});
        if (!shape) give_up_negations(*task.demands);
      }
      if (!shape && !is_bare_notation(task.notation)) {
        const Rule character = out_.character_rule(CharSet::all(), Spelling::json);
        return out_.literal(out_.repeat(out_.literal(from, "\""), character, strings.length()),
                            "\"");
      }
      if (!shape) shape = Dfa::of_length(0, -1, budget_);
      Count length = strings.counted_length();
      constexpr size_t kStepsPerNode = 8;
      if (!document_.can_afford(kStepsPerNode * shape->states.size() *
                                std::max<int64_t>({0, length.least, length.most}))) {
        give_up_any(*task.demands, {"minLength", "maxLength"});
        length = {};
      }
      return add_texts(from, task.notation, *shape, length);
    });
  }

  Node add_texts(Node from, Notation notation, const Dfa& texts, Count length) {
    if (!is_bare_notation(notation)) return rules_.quoted(from, texts, length);
    Dfa inside = intersect(texts, texts_without(rules_.spelling.string_closer, budget_), budget_);
    const std::string_view quote = rules_.spelling.string_quote;
    if (notation == Notation::bare_not_null && quote.empty()) {
      const std::vector<std::string> nulls = {"null", "None"};
      inside = subtract(inside, Dfa::of_words(nulls, budget_), budget_);
    }
    return out_.literal(out_.text(out_.literal(from, quote), inside, Spelling::plain, length),
                        quote);
  }

  Builder& out_;
  Budget& budget_;
  const Builder::Mark start_;
  const Json& root_;
  SchemaRules rules_;
  SchemaDocument& document_;
  std::map<std::tuple<std::string, Notation, DemandsList>, Rule> scalars_;
  std::vector<Negation> negations_;
  std::map<const Json*, size_t> negation_numbers_;
};

}  // namespace

Rule add_schema(Builder& builder, const Json& schema, Notation notation, bool strict,
                const ParameterSpelling& spelling) {
  builder.leniency().has_schemas |= !strict;
  return SchemaCompiler(builder, schema, strict).compile(notation, spelling);
}

}  // namespace tokenmill::grammar
