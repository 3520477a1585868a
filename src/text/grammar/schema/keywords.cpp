#include "text/grammar/schema/keywords.h"

#include <algorithm>
#include <array>

namespace tokenmill::grammar {
namespace {

constexpr auto kSchemaKeywords = std::to_array<Keyword>({
    {"type", Keyword::Role::assertion, 4},
    {"enum", Keyword::Role::assertion, 3},
    {"const", Keyword::Role::assertion, 3},
    {"items", Keyword::Role::assertion, 3},
    {"prefixItems", Keyword::Role::assertion, 3},
    {"additionalItems", Keyword::Role::assertion, 3},
    {"properties", Keyword::Role::assertion, 3},
    {"required", Keyword::Role::assertion, 3},
    {"additionalProperties", Keyword::Role::assertion, 3},
    {"minimum", Keyword::Role::assertion, 2},
    {"maximum", Keyword::Role::assertion, 2},
    {"exclusiveMinimum", Keyword::Role::assertion, 2},
    {"exclusiveMaximum", Keyword::Role::assertion, 2},
    {"multipleOf", Keyword::Role::assertion, 2},
    {"minLength", Keyword::Role::assertion, 2},
    {"maxLength", Keyword::Role::assertion, 2},
    {"pattern", Keyword::Role::assertion, 2},
    {"format", Keyword::Role::assertion, 2},
    {"minItems", Keyword::Role::assertion, 2},
    {"maxItems", Keyword::Role::assertion, 2},
    {"uniqueItems", Keyword::Role::assertion, 2},
    {"patternProperties", Keyword::Role::assertion, 2},
    {"propertyNames", Keyword::Role::assertion, 2},
    {"minProperties", Keyword::Role::assertion, 2},
    {"maxProperties", Keyword::Role::assertion, 2},
    {"$ref", Keyword::Role::applicator, 3},
    {"allOf", Keyword::Role::applicator, 3},
    {"anyOf", Keyword::Role::applicator, 2},
    {"oneOf", Keyword::Role::applicator, 2},
    {"not", Keyword::Role::applicator, 1},
    {"if", Keyword::Role::applicator, 1},
    {"dependencies", Keyword::Role::applicator, 1},
    {"dependentRequired", Keyword::Role::applicator, 1},
    {"dependentSchemas", Keyword::Role::applicator, 1},
    {"contains", Keyword::Role::unsupported, 0},
    {"unevaluatedItems", Keyword::Role::unsupported, 0},
    {"unevaluatedProperties", Keyword::Role::unsupported, 0},
    {"$dynamicRef", Keyword::Role::unsupported, 0},
    {"$recursiveRef", Keyword::Role::unsupported, 0},
    {"divisibleBy", Keyword::Role::unsupported, 0},
    {"disallow", Keyword::Role::unsupported, 0},
    {"extends", Keyword::Role::unsupported, 0},
});

}  // namespace

const Keyword* find_keyword(std::string_view name) {
  const auto found = std::ranges::find(kSchemaKeywords, name, &Keyword::name);
  return found == kSchemaKeywords.end() ? nullptr : &*found;
}

}  // namespace tokenmill::grammar
