#include <map>

#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace tokenmill::jinja {
namespace {

std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  return left.number() <=> right.number();
}

bool equal_items(const Items& left, const Items& right) {
  if (left.size() != right.size()) return false;
  for (size_t i = 0; i < left.size(); ++i) {
    if (!equal(left[i], right[i])) return false;
  }
  return true;
}

bool equal_lists(const List& left, const List& right) {
  if (left.kind != right.kind || left.size != right.size) return false;
  if (!left.is_dict_view()) return equal_items(Items(left), Items(right));
  return std::all_of(left.data, left.data + left.size,
                     [&](const Value& item) { return contains(right, item); });
}

bool equal_dicts(const Dict& left, const Dict& right) {
  if (&left == &right) return true;
  if (left.size() != right.size()) return false;
  return std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
    const Value* other = right.find(entry.key);
    return other != nullptr && equal(entry.value, *other);
  });
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  if (const auto* text = left.get<Text>()) {
    const auto* other = right.get<Text>();
    const bool same_size = other != nullptr && other->size() == text->size();
    Arena::spend_scan(same_size ? text->size() : 0);
    return same_size && text->view() == other->view();
  }
  Arena::descend();
  if (left.is_number()) return right.is_number() && compare_numbers(left, right) == 0;
  if (left.is<None>()) return right.is<None>();
  if (left.is<Undefined>()) return right.is<Undefined>();
  if (left.is<Range>()) return right.is<Range>() && equal_items(Items(left), Items(right));
  if (const auto* list = left.get<List>()) {
    const auto* other = right.get<List>();
    return other != nullptr && equal_lists(*list, *other);
  }
  if (left.is<const Dict*>())
    return right.is<const Dict*>() && equal_dicts(left.dict(), right.dict());
  return left.identity() == right.identity();
}

std::partial_ordering compare(const Value& left, const Value& right) {
  Arena::descend();
  if (left.is_number() && right.is_number()) return compare_numbers(left, right);
  if (left.is<Text>() && right.is<Text>()) {
    Arena::spend_scan(std::min(left.text().size(), right.text().size()));
    return left.text().view() <=> right.text().view();
  }
  const List* first = left.sequence();
  const List* second = right.sequence();
  if (first != nullptr && second != nullptr && first->kind == second->kind) {
    for (size_t i = 0; i < std::min(first->size, second->size); ++i) {
      if (!equal(first->data[i], second->data[i])) return compare(first->data[i], second->data[i]);
    }
    return first->size <=> second->size;
  }
  left.require_defined();
  right.require_defined();
  fail<UsageError>("cannot order {} and {}", left.type_name(), right.type_name());
}

bool contains(const Value& container, const Value& item) {
  if (const auto* text = container.get<Text>()) return find(*text, item.text()) != kNotFound;
  if (const auto* dict = container.object<const Dict>()) return dict->find(item) != nullptr;
  const Items items(container);
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], item)) return true;
  }
  return false;
}

std::span<const Dict::Entry> sort_by_key(std::span<const Dict::Entry> entries, bool descending) {
  ArenaVector<Dict::Entry> sorted;
  sorted.reserve(entries.size());
  // A tree, because std::stable_sort may run out of bounds when a key is NaN.
  const auto precedes = [&](const Value* left, const Value* right) {
    return descending ? compare(*right, *left) < 0 : compare(*left, *right) < 0;
  };
  std::multimap<const Value*, const Value*, decltype(precedes)> tree(precedes);
  for (const auto& [key, value] : entries) tree.emplace(&key, &value);
  for (const auto& [key, value] : tree) sorted.push_back({*key, *value});
  return sorted.span();
}

}  // namespace tokenmill::jinja
