#include "text/grammar/schema/document.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "text/grammar/regex.h"
#include "text/grammar/schema/keywords.h"

namespace tokenmill::grammar {
namespace {

template <typename Entry>
void add_once(std::vector<Entry>& list, const Entry& entry) {
  if (std::ranges::find(list, entry) == list.end()) list.push_back(entry);
}

const Json& false_schema() {
  static const Json kFalse = false;
  return kFalse;
}

bool declares_old_draft(const Json& root) {
  const auto draft = root.find("$schema");
  return draft != root.end() && draft->is_string() &&
         draft->get_ref<const std::string&>().find("/draft-0") != std::string::npos;
}

bool allows_anything(const Json& schema) {
  if (!schema.is_object()) return schema == true;
  return std::ranges::none_of(schema.get_ref<const Json::object_t&>(), [](const auto& entry) {
    return find_keyword(entry.first) != nullptr;
  });
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) {
    return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  if (value.is_string()) return kString;
  return value.is_null() ? kNull : kBoolean;
}

SchemaDocument::SchemaDocument(const Json& root, Budget& budget, Leniency* leniency)
    : budget_(budget),
      leniency_(leniency),
      references_(root, budget),
      ignores_beside_reference_(declares_old_draft(root)) {
  if (!root.is_object() && !root.is_boolean()) {
    fail<UsageError>("a schema must be an object or a boolean, not {:.60}", dump_json(root));
  }
}

void SchemaDocument::give_up(std::string_view keyword, std::string_view complaint) {
  if (leniency_ == nullptr) fail<UsageError>("the schema's keyword '{}' {}", keyword, complaint);
  leniency_->unenforced.insert(find_keyword(keyword)->name);
}

const Json* SchemaDocument::member_of(const Json& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  budget_.spend(1 + object.size() / 8);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (key == name) return &value;
  }
  return nullptr;
}

bool SchemaDocument::has(const Demands& demands, std::string_view name) {
  return std::ranges::any_of(demands.schemas, [&](const Json* schema) {
    const Json* value = member_of(*schema, name);
    return value != nullptr && !value->is_null();
  });
}

const Json* SchemaDocument::keyword(const Json& schema, std::string_view name, Types types) {
  const Json* value = member_of(schema, name);
  if (value == nullptr || (value->is_null() && (types & kNull) == 0)) return nullptr;
  if ((type_of(*value) & types) == 0) {
    give_up(name, fmt::format("cannot be {:.60}", leniency_ == nullptr ? dump_json(*value) : ""));
    return nullptr;
  }
  if (level() == 0 || level() <= find_keyword(name)->last_level) return value;
  give_up(name);
  return nullptr;
}

JsonList SchemaDocument::keywords(const Demands& demands, std::string_view name, Types types) {
  JsonList found;
  for (const Json* schema : demands.schemas) {
    if (const Json* value = keyword(*schema, name, types)) found.push_back(value);
  }
  return found;
}

bool SchemaDocument::is_schema(const Json& value, std::string_view of_keyword) {
  if (value.is_object() || value.is_boolean()) return true;
  give_up(of_keyword, fmt::format("has a JSON {}, but a schema must be an object or a boolean",
                                  value.type_name()));
  return false;
}

const Json* SchemaDocument::subschema(const Json& schema, std::string_view name) {
  const Json* value = member_of(schema, name);
  return value != nullptr && is_schema(*value, "if") ? value : nullptr;
}

template <typename Make>
const Json& SchemaDocument::made_for(const Json& part, const Make& make) {
  if (const auto known = made_.find(&part); known != made_.end()) return known->second;
  const Json& made = made_.emplace(&part, make()).first->second;
  budget_.spend(2 * dump_json(made).size());
  return made;
}

const Json& SchemaDocument::requiring(const std::string& name) {
  budget_.spend(1 + name.size() / 16);
  Json& made = requiring_[name];
  if (made.is_null()) made["required"].push_back(name);
  return made;
}

const Json& SchemaDocument::shape_of(const Json& value) {
  return made_for(value, [&] {
    const auto constant = [](const Json& inner) { return Json::object({{"const", inner}}); };
    if (value.is_array()) {
      Json prefix = Json::array();
      for (const Json& inner : value) prefix.push_back(constant(inner));
      return Json::object({{"prefixItems", std::move(prefix)},
                           {"minItems", value.size()},
                           {"maxItems", value.size()}});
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
  });
}

const Json* SchemaDocument::resolve(const Json& schema) {
  const Json* reference = keyword(schema, "$ref", kString);
  if (reference == nullptr) return nullptr;
  const auto& text = reference->get_ref<const std::string&>();
  const Json* target = references_.resolve(schema, text);
  if (target == nullptr) {
    give_up("$ref",
            fmt::format("names {}, which is not in the schema", dump_json(text.substr(0, 200))));
  }
  return target != nullptr && is_schema(*target, "$ref") ? target : nullptr;
}

void SchemaDocument::add_dependencies(Demands& demands, const Json& schema, std::string_view name) {
  const Json* dependencies = keyword(schema, name, kObject);
  if (dependencies == nullptr) return;
  for (const auto& entry : dependencies->get_ref<const Json::object_t&>()) {
    const Json& dependent = entry.second;
    const auto has_it = [&] {
      return Json::object({{"type", "object"}, {"required", Json::array({entry.first})}});
    };
    budget_.spend(1 + demands.size() / 8);
    if (dependent.is_object() || dependent.is_boolean()) {
      add_once(demands.conditions, {&made_for(dependent, has_it), &dependent, nullptr, name});
    } else if (dependent.is_structured() || dependent.is_string()) {
      for (const Json& needed : dependent) {
        if (!needed.is_string()) return give_up(name, "must list strings");
        const Json& lacks_other = made_for(needed, [&] {
          Json made = has_it();
          made["properties"][needed.get<std::string>()] = false;
          return made;
        });
        budget_.spend(demands.size() / 8);
        add_once(demands.none_of, negated(lacks_other, name));
      }
    } else {
      give_up(name, "must have lists or schemas");
    }
  }
}

void SchemaDocument::add_applicators(Demands& demands, const Json& schema, JsonList& pending) {
  const auto schemas_in = [&](std::string_view name) -> const Json* {
    const Json* list = keyword(schema, name, kArray);
    if (list == nullptr) return nullptr;
    budget_.spend(list->size());
    return std::ranges::all_of(*list, [&](const Json& each) { return is_schema(each, name); })
               ? list
               : nullptr;
  };
  if (const Json* choice = schemas_in("anyOf")) add_once(demands.any_of, choice);
  if (const Json* choice = schemas_in("oneOf")) add_once(demands.one_of, choice);
  if (const Json* all = schemas_in("allOf")) {
    for (size_t i = all->size(); i-- > 0;) pending.push_back(&(*all)[i]);
  }
  if (const Json* target = resolve(schema)) pending.push_back(target);
  if (const Json* test = keyword(schema, "not", kObject | kBoolean)) {
    budget_.spend(test->size());
    if (allows_anything(*test)) {
      pending.push_back(&false_schema());
    } else {
      add_once(demands.conditions, {test, &false_schema(), nullptr, "not"});
    }
  }
  if (demands.is_negated()) return;
  const Json* then = member_of(schema, "if") == nullptr ? nullptr : subschema(schema, "then");
  const Json* otherwise = member_of(schema, "if") == nullptr ? nullptr : subschema(schema, "else");
  if (then != nullptr || otherwise != nullptr) {
    if (const Json* test = keyword(schema, "if", kObject | kBoolean)) {
      add_once(demands.conditions, {test, then, otherwise, "if"});
    }
  }
  for (const char* name : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    add_dependencies(demands, schema, name);
  }
}

Demands SchemaDocument::with(Demands demands, const Json& schema) {
  std::set<const Json*> seen;
  for (JsonList pending = {&schema}; !pending.empty();) {
    const Json& next = *pending.back();
    pending.pop_back();
    budget_.spend(8 + demands.size() + 2 * next.size());
    if (!seen.insert(&next).second) continue;
    if (next.is_boolean()) {
      if (!next.get<bool>()) add_once(demands.schemas, &false_schema());
      continue;
    }
    if (demands.is_negated() && ignores_beside_reference_ && next.contains("$ref")) {
      if (const Json* target = resolve(next)) pending.push_back(target);
      continue;
    }
    bool applies_others = false;
    for (const auto& [name, value] : next.get_ref<const Json::object_t&>()) {
      const Keyword* known = find_keyword(name);
      if (known == nullptr) continue;
      applies_others |= known->role == Keyword::Role::applicator;
      if (known->role == Keyword::Role::assertion) add_once(demands.schemas, &next);
      const bool is_idle =
          name.starts_with("unevaluated") && value.is_boolean() && value.get<bool>();
      if (known->role == Keyword::Role::unsupported && !is_idle && !demands.is_negated())
        give_up(name);
    }
    if (applies_others) add_applicators(demands, next, pending);
  }
  return demands;
}

const Demands* SchemaDocument::shared(Demands demands) {
  budget_.spend(8 + 2 * demands.size());
  Demands key = demands;
  const auto tidy = [](auto& list) {
    std::sort(list.begin(), list.end());
    list.erase(std::unique(list.begin(), list.end()), list.end());
  };
  tidy(key.schemas);
  tidy(key.any_of);
  tidy(key.one_of);
  tidy(key.conditions);
  tidy(key.none_of);
  const auto [entry, is_new] = shared_.try_emplace(std::move(key));
  if (is_new) {
    entry->second = std::move(demands);
    budget_.spend(24);  // For the memory.
  }
  return &entry->second;
}

const Demands* SchemaDocument::negated(const Json& schema, std::string_view by_keyword) {
  return shared(with({.negated_by = by_keyword}, schema));
}

Count SchemaDocument::count(const Demands& demands, std::string_view least, std::string_view most) {
  const auto read = [&](std::string_view name) {
    constexpr double kBeyondAnyOutput = 1 << 30;
    std::vector<int64_t> limits;
    for (const Json* value : keywords(demands, name, kInteger)) {
      if (value->get<double>() < 0) {
        give_up(name, "cannot be negative");
      } else {
        limits.push_back(static_cast<int64_t>(std::min(value->get<double>(), kBeyondAnyOutput)));
      }
    }
    return limits;
  };
  Count range;
  for (const int64_t limit : read(least)) range.least = std::max(range.least, limit);
  for (const int64_t limit : read(most)) {
    range.most = range.most == Count::kUnlimited ? limit : std::min(range.most, limit);
  }
  return range;
}

Types SchemaDocument::types_named(const Json& name) {
  constexpr auto kNames =
      std::to_array<std::pair<std::string_view, Types>>({{"null", kNull},
                                                         {"boolean", kBoolean},
                                                         {"integer", kInteger},
                                                         {"number", kInteger | kFraction},
                                                         {"string", kString},
                                                         {"array", kArray},
                                                         {"object", kObject}});
  for (const auto& [spelling, types] : kNames) {
    if (name.is_string() && name.get_ref<const std::string&>() == spelling) return types;
  }
  const std::string text = dump_json(name);
  budget_.spend(text.size());
  give_up("type", fmt::format("has {:.60}, which is no JSON type", text));
  return kAnyType;
}

Types SchemaDocument::types(const Demands& demands, int depth) {
  constexpr int kDeepestChoice = 4;
  if (std::ranges::any_of(demands.schemas, &Json::is_boolean)) return 0;
  Types possible = kAnyType;
  const auto narrow = [&](const auto& options, const auto& types_of) {
    Types any = 0;
    budget_.spend(options.size());
    for (const auto& option : options) any |= types_of(option);
    possible &= any;
  };
  for (const Json* named : keywords(demands, "type", kString | kArray)) {
    narrow(*named, [&](const Json& name) { return types_named(name); });
  }
  if (const std::optional<JsonList> listed = values(demands)) {
    narrow(*listed, [](const Json* value) { return type_of(*value); });
  }
  if (depth == kDeepestChoice) return possible;
  for (const JsonList* choices : {&demands.any_of, &demands.one_of}) {
    for (const Json* choice : *choices) {
      const auto [entry, is_new] =
          types_of_choices_.try_emplace({choice, demands.is_negated()}, kAnyType);
      if (is_new) {
        Types any = 0;
        for (const Json& option : *choice)
          any |= types(with({.negated_by = demands.negated_by}, option), depth + 1);
        entry->second = any;
      }
      possible &= entry->second;
    }
  }
  return possible;
}

Types SchemaDocument::written_types(const Demands& demands, Types allowed) {
  const Types possible = types(demands);
  // Whoever describes members or elements wants no number, though it would be valid.
  if (possible == kAnyType && has(demands, "properties")) return kObject & allowed;
  const bool has_items = has(demands, "items") || has(demands, "prefixItems");
  return possible == kAnyType && has_items && (allowed & kArray) != 0 ? kArray : possible & allowed;
}

std::optional<JsonList> SchemaDocument::values(const Demands& demands) {
  std::optional<JsonList> left;
  const auto narrow = [&](const JsonList& listed) {
    budget_.spend(listed.size() * (left ? left->size() : 1));
    if (!left) {
      left = listed;
      return;
    }
    std::erase_if(*left, [&](const Json* value) {
      return std::ranges::none_of(listed, [&](const Json* other) { return *other == *value; });
    });
  };
  for (const Json* value : keywords(demands, "const")) narrow({value});
  for (const Json* list : keywords(demands, "enum", kArray)) {
    JsonList listed;
    for (const Json& value : *list) listed.push_back(&value);
    narrow(listed);
  }
  return left;
}

std::vector<std::string> SchemaDocument::required_names(const Demands& demands) {
  std::vector<std::string> names;
  for (const Json* list : keywords(demands, "required", kArray)) {
    for (const Json& name : *list) {
      budget_.spend(4);
      if (name.is_string()) {
        budget_.spend(names.emplace_back(name.get<std::string>()).size() / 8);
      } else {
        give_up("required", "must list strings");
      }
    }
  }
  return names;
}

std::vector<std::string> SchemaDocument::listed_names(const Demands& demands) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  const auto add = [&](const std::string& name) {
    budget_.spend(8 + name.size() / 8);
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const Json* properties : keywords(demands, "properties", kObject)) {
    for (const auto& entry : properties->get_ref<const Json::object_t&>()) add(entry.first);
  }
  for (const std::string& name : required_names(demands)) add(name);
  return names;
}

template <typename Matches>
Demands SchemaDocument::member(const Demands& demands, const std::string* name,
                               const Matches& matches) {
  Demands inner = {.negated_by = demands.negated_by, .in_set = demands.in_set};
  for (const Json* schema : demands.schemas) {
    bool is_additional = true;
    const auto add = [&](const Json& own, std::string_view of_keyword) {
      is_additional = false;
      if (is_schema(own, of_keyword)) inner = with(std::move(inner), own);
    };
    const Json* properties = keyword(*schema, "properties", kObject);
    if (name != nullptr && properties != nullptr) {
      if (const Json* own = member_of(*properties, *name)) add(*own, "properties");
    }
    const Json* patterns = keyword(*schema, "patternProperties", kObject);
    const Json* given = member_of(*schema, "patternProperties");
    bool knows_patterns = patterns != nullptr || given == nullptr || given->is_null();
    if (patterns != nullptr) {
      budget_.spend(patterns->size() * (name == nullptr ? 1 : 1 + name->size()));
      for (const auto& [text, own] : patterns->get_ref<const Json::object_t&>()) {
        const Dfa* names = pattern(text, "patternProperties");
        knows_patterns &= names != nullptr;
        if (names != nullptr && matches(text, *names)) add(own, "patternProperties");
      }
    }
    const Json* others = keyword(*schema, "additionalProperties", kObject | kBoolean);
    if (!is_additional || others == nullptr || *others == true) continue;
    if (knows_patterns) {
      add(*others, "additionalProperties");
    } else {
      give_up("additionalProperties");
    }
  }
  return inner;
}

Demands SchemaDocument::property(const Demands& demands, const std::string& name) {
  return member(demands, &name,
                [&](const std::string&, const Dfa& names) { return names.matches(name); });
}

Demands SchemaDocument::other_property(const Demands& demands,
                                       const std::vector<std::string>& matched) {
  return member(demands, nullptr, [&](const std::string& text, const Dfa&) {
    return std::ranges::count(matched, text) > 0;
  });
}

// Before 2020, a prefix was an array in `items`, and `additionalItems` had the rest.
const Json* SchemaDocument::prefix_of(const Json& schema) {
  const Json* items = keyword(schema, "items");
  const Json* prefix = keyword(schema, "prefixItems", kArray);
  if (items == nullptr || !items->is_array()) return prefix;
  if (prefix == nullptr) return items;
  give_up("items", "cannot be an array beside 'prefixItems'");
  return prefix;
}

size_t SchemaDocument::prefix_size(const Demands& demands) {
  size_t size = 0;
  for (const Json* schema : demands.schemas) {
    if (const Json* prefix = prefix_of(*schema)) size = std::max(size, prefix->size());
  }
  return size;
}

Demands SchemaDocument::element(const Demands& demands, size_t index) {
  Demands inner = {.negated_by = demands.negated_by, .in_set = demands.in_set};
  for (const Json* schema : demands.schemas) {
    const Json* prefix = prefix_of(*schema);
    const Json* own = keyword(*schema, "items", kObject | kBoolean | kArray);
    const bool is_old_prefix = own != nullptr && own == prefix;
    if (own != nullptr && own->is_array()) {
      own = is_old_prefix ? keyword(*schema, "additionalItems", kObject | kBoolean) : nullptr;
    }
    if (prefix != nullptr && index < prefix->size()) own = &(*prefix)[index];
    if (own != nullptr && is_schema(*own, is_old_prefix ? "items" : "prefixItems")) {
      inner = with(std::move(inner), *own);
    }
  }
  return inner;
}

const Dfa* SchemaDocument::pattern(const std::string& text, std::string_view of_keyword) {
  budget_.spend(text.size() / 64);
  const auto [entry, is_new] = patterns_.try_emplace(text);
  try {
    if (is_new) {
      entry->second = if_affordable(
          [&](Budget& budget) { return compile_regex(text, Match::anywhere, budget); });
    }
  } catch (const UsageError& error) {
    if (leniency_ != nullptr && budget_.exhausted()) throw;
    give_up(of_keyword, fmt::format("cannot be enforced: {}", error.what()));
  }
  if (!entry->second) give_up(of_keyword);
  return entry->second ? &*entry->second : nullptr;
}

}  // namespace tokenmill::grammar
