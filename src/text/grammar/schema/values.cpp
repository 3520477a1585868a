#include "text/grammar/schema/values.h"

#include <algorithm>
#include <functional>
#include <set>

#include "text/grammar/schema/numbers.h"
#include "text/grammar/schema/strings.h"

namespace tokenmill::grammar {
namespace {

/// Judges constants by the demands themselves, and not by those that they negate.
class ConstantJudge {
 public:
  ConstantJudge(SchemaDocument& document, const Demands& demands)
      : document_(document),
        demands_(demands),
        types_(document.types(demands)),
        values_(document.values(demands)) {}

  bool admits(const Json& value) {
    if ((type_of(value) & types_) == 0) return false;
    if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      document_.budget().spend(text.size() * demands_.schemas.size());
      if (!strings_) strings_.emplace(document_, demands_);
      return strings_->admits(text);
    }
    if (!value.is_number()) return true;
    document_.budget().spend(4 * demands_.schemas.size());
    if (!numbers_) numbers_.emplace(document_, demands_);
    return numbers_->admits(value);
  }

  bool lists(const Json& value) const {
    document_.budget().spend(1 + (values_ ? values_->size() / 4 : 0));
    return !values_ ||
           std::ranges::any_of(*values_, [&](const Json* each) { return *each == value; });
  }

 private:
  SchemaDocument& document_;
  const Demands& demands_;
  Types types_;
  std::optional<JsonList> values_;
  std::optional<StringDemands> strings_;
  std::optional<NumberDemands> numbers_;
};

/// What negations leave of arrays and objects shows only when their rules are made.
bool is_countable(Choices& choices, const Demands& demands, Types type) {
  return (type != kArray && type != kObject) || choices.exclusions(demands, type).empty();
}

int64_t count_plain_values(Choices& choices, SchemaDocument& document, const Demands& demands,
                           int64_t enough, int depth) {
  constexpr int kDeepestEntry = 3;
  Budget& budget = document.budget();
  const Types types = document.written_types(demands);
  auto total = static_cast<int64_t>(admitted_literals(document, demands).size());
  const auto wants = [&](Types some) {
    return (types & some) != 0 && total < enough && is_countable(choices, demands, some);
  };
  const auto count_inner = [&](Demands inner) {
    return depth == kDeepestEntry
               ? 1
               : count_values(choices, document, std::move(inner), enough, depth + 1);
  };
  if (wants(kString)) total += StringDemands(document, demands).texts(budget).count(enough, budget);
  if (wants(kInteger)) {
    total += NumberDemands(document, demands).count((types & kFraction) != 0, enough, budget);
  }
  if (wants(kArray) && document.count(demands, "minItems", "maxItems").most != 0) {
    total += count_inner(document.element(demands, 0));
  }
  if (wants(kObject)) {
    const std::vector<std::string> names = document.listed_names(demands);
    int64_t objects = names.empty() ? count_inner(document.other_property(demands, {})) : 1;
    for (size_t i = 0; i < names.size() && objects < enough; ++i) {
      objects *= std::max<int64_t>(1, count_inner(document.property(demands, names[i])));
    }
    total += std::min(objects, enough);
  }
  return total;
}

JsonList admitted_among(SchemaDocument& document, const Demands& demands, JsonList values) {
  ConstantJudge own(document, demands);
  std::erase_if(values, [&](const Json* value) { return !own.admits(*value); });
  for (const Demands* negated : demands.none_of) {
    if (values.empty()) break;
    ConstantJudge other(document, *negated);
    std::erase_if(values, [&](const Json* value) {
      return !value->is_structured() && other.lists(*value) && other.admits(*value);
    });
  }
  return values;
}

}  // namespace

std::optional<JsonList> admitted_values(SchemaDocument& document, const Demands& demands) {
  std::optional<JsonList> values = document.values(demands);
  if (!values) return std::nullopt;
  return admitted_among(document, demands, std::move(*values));
}

JsonList admitted_literals(SchemaDocument& document, const Demands& demands) {
  static const Json kLiterals = Json::array({nullptr, true, false});
  if ((document.written_types(demands) & (kNull | kBoolean)) == 0) return {};
  return admitted_among(document, demands, {&kLiterals[0], &kLiterals[1], &kLiterals[2]});
}

int64_t count_values(Choices& choices, SchemaDocument& document, Demands demands, int64_t enough,
                     int depth) {
  std::set<std::string> constants;
  Types of_constants = 0;
  std::vector<std::pair<int64_t, Types>> counts;
  for (const Demands* option : choices.closed_options(std::move(demands))) {
    const std::optional<JsonList> values = admitted_values(document, *option);
    for (const Json* value : values.value_or(JsonList())) {
      if (!is_countable(choices, *option, type_of(*value))) continue;
      const Json plain = value->is_number() ? Json(value->get<double>()) : *value;
      document.budget().spend(8 + constants.insert(dump_json(plain)).first->size());
      of_constants |= type_of(*value);
    }
    if (values) continue;
    counts.emplace_back(count_plain_values(choices, document, *option, enough, depth),
                        document.written_types(*option));
    if (counts.back().first >= enough) return enough;
  }
  counts.emplace_back(std::ssize(constants), of_constants);
  // Options of the same type may overlap, so only the largest counts.
  std::ranges::sort(counts, std::greater());
  int64_t total = 0;
  Types counted = 0;
  for (const auto& [count, types] : counts) {
    if ((types & counted) == 0) total += count;
    counted |= types;
  }
  return std::min(total, enough);
}

}  // namespace tokenmill::grammar
