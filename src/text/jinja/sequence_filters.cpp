#include <array>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace tokenmill::jinja {
namespace {

/// Follows a path such as "function.name" or "0". None selects the item itself.
Value follow_path(Value item, const Value& path, const Value& fallback = None{}) {
  const auto descend = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
  };
  if (const auto* text = path.get<Text>()) {
    Arena::spend(text->size());
    for (size_t start = 0; start <= text->size();) {
      const Text part = text->slice(start, std::min(text->view().find('.', start), text->size()));
      const bool is_index =
          !part.empty() && part.view().find_first_not_of("0123456789") == kNotFound;
      descend(is_index ? (*find_filter("int"))(part, {}) : part);
      start += part.size() + 1;
    }
  } else if (!path.is<None>()) {
    descend(path);
  }
  return item;
}

Value comparison_key(const Value& value, bool case_sensitive) {
  if (case_sensitive || !value.is<Text>()) return value;
  return change_case(value.text(), unicode::Case::kLower);
}

/// Jinja's `map` and `select` take anything false, None included, as empty.
std::span<const Value> items_if_truthy(const Value& value) {
  return value.truthy() ? items_of(value) : std::span<const Value>();
}

/// The filter or test named by argument `index`, with the arguments that follow it.
class NamedBuiltin {
 public:
  NamedBuiltin(const Call& call, size_t index, const Builtin* (*lookup)(std::string_view))
      : builtin_(lookup(call[index].text().view())) {
    if (builtin_ == nullptr) {
      fail<UsageError>("no filter or test named '{:.100}'", call[index].text().view());
    }
    const std::span<const Value> all = call.arguments.positional;
    const auto rest = all.subspan(std::min(index + 1, all.size()));
    arguments_ = {{rest.begin(), rest.end()}, call.arguments.keywords};
  }

  Value operator()(const Value& item) const { return (*builtin_)(item, arguments_); }

 private:
  const Builtin* builtin_;
  Arguments arguments_;
};

Value map_filter(const Call& call) {
  const auto items = items_if_truthy(call.self);
  Values mapped;
  mapped.reserve(items.size());
  const Value* path = call.arguments.keywords.find("attribute");
  if (path != nullptr && call.arguments.positional.empty()) {
    const Value* fallback = call.arguments.keywords.find("default");
    for (const Value& item : items) {
      mapped.push_back(follow_path(item, *path, fallback == nullptr ? None{} : *fallback));
    }
  } else if (!items.empty()) {
    const NamedBuiltin filter(call, 0, find_filter);
    for (const Value& item : items) mapped.push_back(filter(item));
  }
  return make_generator(mapped);
}

template <bool kKeepIf, bool kByAttribute>
Value select_filter(const Call& call) {
  const auto items = items_if_truthy(call.self);
  const size_t test_index = kByAttribute ? 1 : 0;
  std::optional<NamedBuiltin> test;
  if (!items.empty() && call.arguments.positional.size() > test_index) {
    test.emplace(call, test_index, find_test);
  }
  Values kept;
  for (const Value& item : items) {
    const Value subject = kByAttribute ? follow_path(item, call[0]) : item;
    if ((test ? (*test)(subject) : subject).truthy() == kKeepIf) kept.push_back(item);
  }
  return make_generator(kept);
}

Value join_filter(const Call& call) {
  const Text separator = to_text(call.get(0, Text()));
  TextBuilder& out = TextBuilder::create();
  const auto items = items_of(call.self);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out << separator;
    out << to_text(follow_path(items[i], call.get(1)));
  }
  return out.text();
}

Value first_filter(const Call& call) {
  if (call.self.is<Text>()) return get_item(call.self, 0);
  const Items items(call.self);
  if (items.size() == 0) return Undefined{"first"};
  if (const auto* generator = call.self.get<Generator>()) {
    *generator->rest = {items.all().data() + 1, items.size() - 1};
  }
  return items[0];
}

Value last_filter(const Call& call) {
  if (call.self.is<Text>()) return get_item(call.self, -1);
  if (call.self.is<Generator>()) fail<UsageError>("a generator has no last item; use |list first");
  const Items items(call.self);
  return items.size() == 0 ? Undefined{"last"} : items[items.size() - 1];
}

Value list_filter(const Call& call) {
  const auto items = items_of(call.self);
  return List{items.data(), items.size()};
}

Value items_filter(const Call& call) {
  if (call.self.is<Undefined>()) return make_generator({});
  return Generator{Arena::make<List>(call.self.dict().view(List::Kind::kItems))};
}

Value reverse_filter(const Call& call) {
  if (call.self.is<Text>()) return get_slice(call.self, None{}, None{}, -1);
  Values items;
  items.append(items_of(call.self));
  std::reverse(items.begin(), items.end());
  return call.self.is<Generator>() ? Value(as_list(items)) : make_generator(items);
}

template <typename KeyOf>
std::span<const Dict::Entry> sorted_entries(const Value& items, bool descending, KeyOf key_of) {
  ArenaVector<Dict::Entry> entries;
  for (const Value& item : items_of(items)) entries.push_back({key_of(item), item});
  return sort_by_key(entries.span(), descending);
}

List values_of_entries(std::span<const Dict::Entry> entries) {
  Values values;
  for (const Dict::Entry& entry : entries) values.push_back(entry.value);
  return as_list(values);
}

Value sort_filter(const Call& call) {
  const Value attribute = call.get(2);
  const List paths = attribute.is<Text>()
                         ? split(attribute.text(), Text::borrow(","), -1, Side::kLeft)
                         : make_tuple({attribute});
  return values_of_entries(sorted_entries(call.self, call.flag(0), [&](const Value& item) {
    Values key;
    for (const Value& path : items_of(paths)) {
      key.push_back(comparison_key(follow_path(item, path), call.flag(1)));
    }
    return as_list(key);
  }));
}

Value dictsort_filter(const Call& call) {
  const std::string_view by = call.get(1, Text::borrow("key")).text().view();
  if (by != "key" && by != "value") fail<UsageError>("dictsort sorts by 'key' or by 'value'");
  const List pairs = call.self.dict().view(List::Kind::kItems);
  return values_of_entries(sorted_entries(pairs, call.flag(2), [&](const Value& pair) {
    return comparison_key(get_item(pair, by == "key" ? 0 : 1), call.flag(0));
  }));
}

Value groupby_filter(const Call& call) {
  const auto label_of = [&](const Value& item) { return follow_path(item, call[0], call.get(1)); };
  auto rest = sorted_entries(call.self, false, [&](const Value& item) {
    return comparison_key(label_of(item), call.flag(2));
  });
  Values groups;
  while (!rest.empty()) {
    size_t size = 1;
    while (size < rest.size() && equal(rest[size].key, rest[0].key)) ++size;
    List group = make_tuple({label_of(rest[0].value), values_of_entries(rest.first(size))});
    group.is_group = true;
    groups.push_back(group);
    rest = rest.subspan(size);
  }
  return as_list(groups);
}

Value unique_filter(const Call& call) {
  Dict seen;
  for (const Value& item : items_of(call.self)) {
    const Value key = comparison_key(follow_path(item, call.get(1)), call.flag(0));
    if (seen.find(key) == nullptr) seen.set(key, item);
  }
  return Generator{Arena::make<List>(values_of_entries(seen.entries()))};
}

template <Operator kBetter>
Value extreme_filter(const Call& call) {
  std::optional<Dict::Entry> best;
  for (const Value& item : items_of(call.self)) {
    const Value key = comparison_key(follow_path(item, call.get(1)), call.flag(0));
    if (!best || apply(kBetter, key, best->key).truthy()) best = {key, item};
  }
  return best ? best->value : Undefined{};
}

Value sum_filter(const Call& call) {
  Value sum = call.get(1, 0);
  for (const Value& item : items_of(call.self)) {
    sum = apply(Operator::kAdd, sum, follow_path(item, call.get(0)));
  }
  return sum;
}

/// Removes up to `size` items from `rest`, and adds `fill`, unless None, up to `filled_size`.
List take_row(std::span<const Value>& rest, size_t size, size_t filled_size, const Value& fill) {
  Values row;
  row.append(rest.first(std::min(size, rest.size())));
  rest = rest.subspan(row.size());
  while (!fill.is<None>() && row.size() < filled_size) row.push_back(fill);
  return as_list(row);
}

size_t positive_count(const Value& count) {
  if (count.integer() <= 0) fail<UsageError>("expected a positive count");
  return count.integer();
}

Value batch_filter(const Call& call) {
  const size_t size = positive_count(call[0]);
  Values rows;
  for (auto rest = items_of(call.self); !rest.empty();) {
    rows.push_back(take_row(rest, size, size, call.get(1)));
  }
  return make_generator(rows);
}

Value slice_filter(const Call& call) {
  const size_t count = positive_count(call[0]);
  auto rest = items_of(call.self);
  const size_t size = rest.size() / count;
  const size_t longer = rest.size() % count;
  Values rows;
  for (size_t i = 0; i < count; ++i) {
    rows.push_back(take_row(rest, size + (i < longer ? 1 : 0), size + 1, call.get(1)));
  }
  return make_generator(rows);
}

Value length_filter(const Call& call) {
  return length_of(call.self);
}

constexpr auto kSequenceFilters = std::to_array<Builtin>({
    {"length", "", length_filter},
    {"count", "", length_filter},
    {"list", "", list_filter},
    {"items", "", items_filter},
    {"first", "", first_filter},
    {"last", "", last_filter},
    {"join", "d attribute", join_filter},
    {"map", "*", map_filter},
    {"select", "*", select_filter<true, false>},
    {"reject", "*", select_filter<false, false>},
    {"selectattr", "*", select_filter<true, true>},
    {"rejectattr", "*", select_filter<false, true>},
    {"reverse", "", reverse_filter},
    {"sort", "reverse case_sensitive attribute", sort_filter},
    {"dictsort", "case_sensitive by reverse", dictsort_filter},
    {"groupby", "attribute default case_sensitive", groupby_filter},
    {"unique", "case_sensitive attribute", unique_filter},
    {"min", "case_sensitive attribute", extreme_filter<Operator::kLess>},
    {"max", "case_sensitive attribute", extreme_filter<Operator::kGreater>},
    {"sum", "attribute start", sum_filter},
    {"batch", "linecount fill_with", batch_filter},
    {"slice", "slices fill_with", slice_filter},
});

}  // namespace

std::span<const Builtin> sequence_filters() {
  return kSequenceFilters;
}

}  // namespace tokenmill::jinja
