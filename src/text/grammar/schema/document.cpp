#include "text/grammar/schema/document.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "text/grammar/regex.h"

namespace tokenmill::grammar {
namespace {

constexpr auto kEnforcedKeywords = std::to_array<std::string_view>({"type",
                                                                    "enum",
                                                                    "const",
                                                                    "minimum",
                                                                    "maximum",
                                                                    "exclusiveMinimum",
                                                                    "exclusiveMaximum",
                                                                    "multipleOf",
                                                                    "minLength",
                                                                    "maxLength",
                                                                    "pattern",
                                                                    "format",
                                                                    "items",
                                                                    "prefixItems",
                                                                    "additionalItems",
                                                                    "minItems",
                                                                    "maxItems",
                                                                    "uniqueItems",
                                                                    "properties",
                                                                    "required",
                                                                    "patternProperties",
                                                                    "additionalProperties",
                                                                    "propertyNames",
                                                                    "minProperties",
                                                                    "maxProperties"});

/// With those above and the applicators, these are all the keywords of any draft that can make a
/// value invalid. The rest are annotations.
constexpr auto kRefusedKeywords = std::to_array<std::string_view>(
    {"not", "contains", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems",
     "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "divisibleBy", "disallow",
     "extends"});

Types types_named(const Json& name) {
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
  refuse_keyword("type", fmt::format("has {:.60}, which is no JSON type", dump_json(name)));
}

void add_once(JsonList& list, const Json* entry) {
  if (std::ranges::find(list, entry) == list.end()) list.push_back(entry);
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

void refuse_keyword(std::string_view keyword, std::string_view complaint) {
  fail<UsageError>("the schema's keyword '{}' {}", keyword, complaint);
}

const Json* SchemaDocument::keyword(const Json& schema, std::string_view name, Types types) {
  if (!schema.is_object()) return nullptr;
  budget_.spend(1 + schema.size() / 8);
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    if (key != name) continue;
    if ((type_of(value) & types) != 0) return &value;
    if (value.is_null()) return nullptr;
    refuse_keyword(name, fmt::format("cannot be {:.60}", dump_json(value)));
  }
  return nullptr;
}

JsonList SchemaDocument::keywords(const Demands& demands, std::string_view name, Types types) {
  JsonList found;
  for (const Json* schema : demands.schemas) {
    if (const Json* value = keyword(*schema, name, types)) found.push_back(value);
  }
  return found;
}

void SchemaDocument::check_enforceable(const Json& schema) {
  for (const std::string_view name : kRefusedKeywords) {
    if (keyword(schema, name) != nullptr) refuse_keyword(name, "cannot be enforced");
  }
  if (schema.contains("if") && (schema.contains("then") || schema.contains("else"))) {
    refuse_keyword("if", "cannot be enforced");
  }
}

Demands SchemaDocument::with(Demands demands, const Json& schema) {
  std::set<const Json*> seen;
  for (JsonList pending = {&schema}; !pending.empty();) {
    const Json& next = *pending.back();
    pending.pop_back();
    budget_.spend(8 + demands.schemas.size() + demands.any_of.size() + demands.one_of.size());
    if (!seen.insert(&next).second) continue;
    if (next.is_boolean()) {
      if (!next.get<bool>()) add_once(demands.schemas, &next);
      continue;
    }
    if (!next.is_object()) {
      fail<UsageError>("a schema must be an object or a boolean, not {:.60}", dump_json(next));
    }
    check_enforceable(next);
    const auto has = [&](std::string_view name) { return keyword(next, name) != nullptr; };
    if (std::ranges::any_of(kEnforcedKeywords, has)) add_once(demands.schemas, &next);
    if (const Json* choice = keyword(next, "anyOf", kArray)) add_once(demands.any_of, choice);
    if (const Json* choice = keyword(next, "oneOf", kArray)) add_once(demands.one_of, choice);
    if (const Json* all = keyword(next, "allOf", kArray)) {
      for (size_t i = all->size(); i-- > 0;) pending.push_back(&(*all)[i]);
    }
    if (const Json* reference = keyword(next, "$ref", kString)) {
      pending.push_back(&references_.resolve(next, reference->get_ref<const std::string&>()));
    }
  }
  return demands;
}

Count SchemaDocument::count(const Demands& demands, std::string_view least, std::string_view most) {
  const auto read = [](const Json* value, std::string_view name) {
    constexpr double kBeyondAnyOutput = 1 << 30;
    if (value->get<double>() < 0) refuse_keyword(name, "cannot be negative");
    return static_cast<int64_t>(std::min(value->get<double>(), kBeyondAnyOutput));
  };
  Count range;
  for (const Json* value : keywords(demands, least, kInteger)) {
    range.least = std::max(range.least, read(value, least));
  }
  for (const Json* value : keywords(demands, most, kInteger)) {
    const int64_t limit = read(value, most);
    range.most = range.most == Count::kUnlimited ? limit : std::min(range.most, limit);
  }
  return range;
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
  for (const Json* named : keywords(demands, "type", kString | kArray)) narrow(*named, types_named);
  if (const std::optional<JsonList> listed = values(demands)) {
    narrow(*listed, [](const Json* value) { return type_of(*value); });
  }
  if (depth == kDeepestChoice) return possible;
  for (const JsonList* choices : {&demands.any_of, &demands.one_of}) {
    for (const Json* choice : *choices) {
      narrow(*choice, [&](const Json& option) { return types(with({}, option), depth + 1); });
    }
  }
  return possible;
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
      if (!name.is_string()) refuse_keyword("required", "must list strings");
      budget_.spend(4 + names.emplace_back(name.get<std::string>()).size() / 8);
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
  Demands inner;
  for (const Json* schema : demands.schemas) {
    JsonList found;
    const Json* properties = keyword(*schema, "properties", kObject);
    if (name != nullptr && properties != nullptr) {
      if (const Json* own = keyword(*properties, *name)) found.push_back(own);
    }
    if (const Json* patterns = keyword(*schema, "patternProperties", kObject)) {
      budget_.spend(patterns->size() * (name == nullptr ? 1 : 1 + name->size()));
      for (const auto& [text, own] : patterns->get_ref<const Json::object_t&>()) {
        if (matches(text)) found.push_back(&own);
      }
    }
    const Json* others = keyword(*schema, "additionalProperties", kObject | kBoolean);
    if (found.empty() && others != nullptr) found.push_back(others);
    for (const Json* own : found) inner = with(std::move(inner), *own);
  }
  return inner;
}

Demands SchemaDocument::property(const Demands& demands, const std::string& name) {
  return member(demands, &name, [&](const std::string& text) {
    return pattern(text, "patternProperties").matches(name);
  });
}

Demands SchemaDocument::other_property(const Demands& demands,
                                       const std::vector<std::string>& matched) {
  return member(demands, nullptr,
                [&](const std::string& text) { return std::ranges::count(matched, text) > 0; });
}

// Before 2020, a prefix was an array in `items`, and `additionalItems` had the rest.
const Json* SchemaDocument::prefix_of(const Json& schema) {
  const Json* items = keyword(schema, "items");
  const Json* prefix = keyword(schema, "prefixItems", kArray);
  if (items == nullptr || !items->is_array()) return prefix;
  if (prefix != nullptr) refuse_keyword("items", "cannot be an array beside 'prefixItems'");
  return items;
}

size_t SchemaDocument::prefix_size(const Demands& demands) {
  size_t size = 0;
  for (const Json* schema : demands.schemas) {
    if (const Json* prefix = prefix_of(*schema)) size = std::max(size, prefix->size());
  }
  return size;
}

Demands SchemaDocument::element(const Demands& demands, size_t index) {
  Demands inner;
  for (const Json* schema : demands.schemas) {
    const Json* prefix = prefix_of(*schema);
    const Json* own = keyword(*schema, "items", kObject | kBoolean | kArray);
    if (own != nullptr && own == prefix) own = keyword(*schema, "additionalItems");
    if (prefix != nullptr && index < prefix->size()) own = &(*prefix)[index];
    if (own != nullptr) inner = with(std::move(inner), *own);
  }
  return inner;
}

const Dfa& SchemaDocument::pattern(const std::string& text, std::string_view of_keyword) {
  if (const auto known = patterns_.find(text); known != patterns_.end()) return known->second;
  try {
    return patterns_.emplace(text, compile_regex(text, Match::anywhere, budget_)).first->second;
  } catch (const UsageError& error) {
    refuse_keyword(of_keyword, fmt::format("cannot be enforced: {}", error.what()));
  }
}

}  // namespace tokenmill::grammar
