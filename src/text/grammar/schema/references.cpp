#include "text/grammar/schema/references.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/json.h"
#include "base/percent_encoding.h"

namespace tokenmill::grammar {
namespace {

constexpr auto kMapsOfSchemas =
    std::to_array<std::string_view>({"$defs", "definitions", "properties", "patternProperties",
                                     "dependentSchemas", "dependentRequired", "dependencies"});
constexpr auto kHoldersOfSchemas = std::to_array<std::string_view>(
    {"items", "prefixItems", "additionalItems", "additionalProperties", "propertyNames", "allOf",
     "anyOf", "oneOf", "not", "if", "then", "else", "contains", "unevaluatedItems",
     "unevaluatedProperties"});

/// RFC 3986's resolution, for a reference without a fragment.
std::string resolve_uri(std::string_view base, std::string_view reference) {
  constexpr size_t kNone = std::string_view::npos;
  if (reference.empty()) return std::string(base);
  if (reference.find(':') < reference.find('/')) return std::string(reference);
  if (reference.starts_with("//")) {
    return fmt::format("{}{}", base.substr(0, base.find(':') + 1), reference);
  }
  const size_t host = base.find("//");
  const size_t path = host == kNone ? 0 : std::min(base.find('/', host + 2), base.size());
  const std::string_view origin = base.substr(0, path);
  if (reference.starts_with('/')) return fmt::format("{}{}", origin, reference);
  std::string_view folder = base.substr(path);
  const auto go_up = [&] {
    folder = folder.substr(0, folder.find('/') == kNone ? 0 : folder.rfind('/'));
  };
  go_up();
  while (reference.starts_with("./") || reference.starts_with("../")) {
    if (reference[1] == '.') go_up();
    reference.remove_prefix(reference.find('/') + 1);
  }
  return fmt::format("{}{}/{}", origin, folder, reference);
}

const std::string* text_member(const Json& schema, const char* name) {
  const auto found = schema.find(name);
  return found == schema.end() ? nullptr : found->get_ptr<const std::string*>();
}

}  // namespace

References::References(const Json& root, Budget& budget) : budget_(budget) {
  index(root, &named_.emplace("", &root).first->first);
}

void References::index(const Json& schema, const std::string* base) {
  if (!schema.is_object() || bases_.contains(&schema)) return;
  const auto name = [&](std::string uri) {
    budget_.spend(uri.size());
    return &named_.emplace(std::move(uri), &schema).first->first;
  };
  if (const std::string* id = text_member(schema, "$id")) {
    if (id->starts_with('#')) {
      name(*base + *id);
    } else {
      base = name(resolve_uri(*base, id->substr(0, id->find('#'))));
    }
  }
  // Draft 4's spelling gives a name, and only at the root a base: it is often not meant as one.
  if (const std::string* id = text_member(schema, "id")) {
    const size_t hash = std::min(id->find('#'), id->size());
    const std::string uri = resolve_uri(*base, id->substr(0, hash));
    const std::string* named = name(hash + 1 < id->size() ? uri + id->substr(hash) : uri);
    if (bases_.empty() && hash + 1 >= id->size()) base = named;
  }
  if (const std::string* anchor = text_member(schema, "$anchor")) name(*base + "#" + *anchor);
  bases_.emplace(&schema, base);
  for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
    const bool holds = std::ranges::count(kHoldersOfSchemas, key) > 0;
    if (holds && !value.is_array()) {
      index(value, base);
    } else if (holds || std::ranges::count(kMapsOfSchemas, key) > 0) {
      for (const Json& inner : value) index(inner, base);
    }
  }
}

const Json* References::follow_pointer(const Json* at, std::string_view pointer) {
  while (!pointer.empty()) {
    const size_t end = std::min(pointer.find('/', 1), pointer.size());
    std::string step;
    for (size_t i = 1; i < end; ++i) {
      const bool escaped = pointer[i] == '~' && i + 1 < end;
      step += !escaped ? pointer[i] : pointer[++i] == '1' ? '/' : '~';
    }
    pointer.remove_prefix(end);
    budget_.spend(1 + at->size() / 8);
    if (at->is_array()) {
      size_t position = at->size();
      std::from_chars(step.data(), step.data() + step.size(), position);
      if (position >= at->size()) return nullptr;
      at = &(*at)[position];
    } else {
      const auto found = at->find(step);
      if (found == at->end()) return nullptr;
      at = &*found;
    }
  }
  return at;
}

const Json* References::resolve(const Json& holder, const std::string& reference) {
  const size_t hash = std::min(reference.find('#'), reference.size());
  const std::string uri = resolve_uri(*bases_.at(&holder), reference.substr(0, hash));
  budget_.spend(uri.size() + reference.size());
  const std::string fragment =
      percent_decoded(reference.substr(std::min(hash + 1, reference.size())));
  const bool is_anchor = !fragment.empty() && fragment[0] != '/';
  const auto named = named_.find(is_anchor ? uri + "#" + fragment : uri);
  const Json* target = nullptr;
  if (named != named_.end()) target = follow_pointer(named->second, is_anchor ? "" : fragment);
  // It may lie under a keyword that means nothing.
  if (target != nullptr) index(*target, is_anchor ? bases_.at(target) : &named->first);
  return target;
}

}  // namespace tokenmill::grammar
