#include <array>

#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/operators.h"

namespace tokenmill::jinja {
namespace {

template <List::Kind kKind>
Value view_of_dict(const Call& call) {
  return call.self.dict().view(kKind);
}

Value get_from_dict(const Call& call) {
  const Value* value = call.self.dict().find(call[0]);
  return value == nullptr ? call.get(1) : *value;
}

Value dict_from_keys(const Call& call) {
  Dict& dict = Dict::create();
  for (const Value& key : items_of(call[0])) dict.set(key, call.get(1));
  return &dict;
}

Value index_in_list(const Call& call) {
  const Items items(call.self);
  const auto size = static_cast<int64_t>(items.size());
  const auto bound = [&](const Value& index) {
    return std::clamp<int64_t>(index.integer() + (index.integer() < 0 ? size : 0), 0, size);
  };
  for (int64_t i = bound(call.get(1, 0)); i < bound(call.get(2, size)); ++i) {
    if (equal(items[i], call[0])) return i;
  }
  fail<UsageError>("the value is not in the list");
}

Value count_in_list(const Call& call) {
  return std::ranges::count_if(items_of(call.self),
                               [&](const Value& item) { return equal(item, call[0]); });
}

Value cycle_with_loop(const Call& call) {
  const auto& choices = call.arguments.positional;
  if (choices.empty()) fail<UsageError>("loop.cycle needs at least one item");
  return choices[call.self.object<Loop>()->index() % choices.size()];
}

Value changed_in_loop(const Call& call) {
  return call.self.object<Loop>()->changed(make_list(call.arguments.positional));
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", "key default", get_from_dict},
    {"items", "", view_of_dict<List::Kind::kItems>},
    {"keys", "", view_of_dict<List::Kind::kKeys>},
    {"values", "", view_of_dict<List::Kind::kValues>},
    {"copy", "", [](const Call& c) { return c.self; }},
    {"fromkeys", "iterable value", dict_from_keys},
    {"clear", "*", nullptr},
    {"pop", "*", nullptr},
    {"popitem", "*", nullptr},
    {"setdefault", "*", nullptr},
    {"update", "*", nullptr},
});

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", "value start stop", index_in_list},
    {"count", "value", count_in_list},
    {"copy", "", [](const Call& c) { return c.self; }},
    {"append", "*", nullptr},
    {"clear", "*", nullptr},
    {"extend", "*", nullptr},
    {"insert", "*", nullptr},
    {"pop", "*", nullptr},
    {"remove", "*", nullptr},
    {"reverse", "*", nullptr},
    {"sort", "*", nullptr},
});

constexpr auto kLoopMethods = std::to_array<Builtin>({
    {"cycle", "*", cycle_with_loop},
    {"changed", "*", changed_in_loop},
});

}  // namespace

const Builtin* find_method(const Value& object, std::string_view name) {
  if (object.is<const Dict*>()) return find_builtin(kDictMethods, name);
  if (object.is<Text>()) return find_builtin(string_methods(), name);
  if (object.is<Loop*>()) return find_builtin(kLoopMethods, name);
  if (object.sequence() != nullptr) return find_builtin(kListMethods, name);
  const auto* function = object.object<const Function>();
  if (function != nullptr && function->builtin->name == "dict" && name == "fromkeys") {
    return find_builtin(kDictMethods, name);
  }
  return nullptr;
}

}  // namespace tokenmill::jinja
