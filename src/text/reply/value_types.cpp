#include "text/reply/value_types.h"

#include <algorithm>

#include "text/grammar/schema/document.h"

namespace tokenmill {

class ValueTypes::Reader {
 public:
  Reader(const Json& schema, grammar::Budget& budget) : document_(schema, budget, &leniency_) {}

  void read_root(const Json& schema, ValueTypes& root) {
    read([&] { return document_.with({}, schema); }, root, 0);
  }

 private:
  template <typename Find>
  void read(const Find& find, ValueTypes& value, int depth) {
    constexpr int kDeepest = 5;
    if (document_.budget().exhausted()) return;
    try {
      const grammar::Demands demands = find();
      if (const grammar::Types types = document_.types(demands); types != 0) value.types_ = types;
      if (depth < kDeepest) read_parts(demands, value, depth + 1);
    } catch (const UsageError&) {
      return;  // What was read so far holds.
    }
  }

  void read_parts(const grammar::Demands& demands, ValueTypes& value, int depth) {
    if (value.allows(grammar::kObject)) {
      const grammar::Demands object = narrowed(demands, grammar::kObject);
      std::vector<std::string> names = document_.listed_names(object);
      std::ranges::sort(names);
      for (const std::string& name : names) {
        document_.budget().spend(16 + name.size());
        ValueTypes& member = value.members_.emplace_back();
        member.name_ = name;
        read([&] { return document_.property(object, name); }, member, depth);
      }
    }
    const grammar::Demands array = narrowed(demands, grammar::kArray);
    if (!document_.keywords(array, "items").empty() && document_.prefix_size(array) == 0) {
      read([&] { return document_.element(array, 0); }, value.element_.emplace_back(), depth);
    }
  }

  /// Takes the only option of a choice that allows `type`, as in "a model or null".
  grammar::Demands narrowed(const grammar::Demands& demands, grammar::Types type) {
    if (demands.any_of.size() + demands.one_of.size() != 1) return demands;
    grammar::Demands rest = demands;
    rest.any_of = rest.one_of = {};
    std::vector<grammar::Demands> options;
    for (const Json& each : *(demands.any_of.empty() ? demands.one_of : demands.any_of)[0]) {
      grammar::Demands option = document_.with(rest, each);
      if ((document_.types(option) & type) != 0) options.push_back(std::move(option));
    }
    return options.size() == 1 ? options[0] : demands;
  }

  grammar::Leniency leniency_;
  grammar::SchemaDocument document_;
};

ValueTypes ValueTypes::of_schema(const Json& schema) {
  // In proportion to the text, as a request may have many tools.
  constexpr size_t kStepsPerByte = 50;
  constexpr size_t kMostSteps = 500'000;
  grammar::Budget budget(std::min(kMostSteps, kStepsPerByte * dump_json(schema).size()));
  ValueTypes root;
  try {
    Reader(schema, budget).read_root(schema, root);
  } catch (const UsageError&) {
    return {};
  }
  return root;
}

const ValueTypes& ValueTypes::any() {
  static const ValueTypes kAny;
  return kAny;
}

const ValueTypes& ValueTypes::member(std::string_view name) const {
  const auto found = std::ranges::lower_bound(members_, name, std::less<>(), &ValueTypes::name_);
  return found != members_.end() && found->name_ == name ? *found : any();
}

}  // namespace tokenmill
