#include "text/jinja/access.h"

#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"

namespace tokenmill::jinja {
namespace {

bool is_indexable(const Value& value) {
  return value.is<Text>() || value.is<Range>() || value.sequence() != nullptr;
}

Value contiguous_slice(const Value& object, size_t first, size_t count) {
  if (const auto* text = object.get<Text>()) {
    const Text rest = text->slice(text->offset_of(first));
    return rest.slice(0, rest.offset_of(count));
  }
  List list = *object.sequence();
  list.data += first;
  list.size = count;
  list.is_group = false;
  return list;
}

Value item_at(const Value& object, int64_t index) {
  if (index < 0) index += static_cast<int64_t>(length_of(object));
  if (index < 0) return Undefined{};
  if (object.is<Text>()) {
    const Value character = contiguous_slice(object, index, 1);
    return character.truthy() ? character : Undefined{};
  }
  const Items items(object);
  return std::cmp_less(index, items.size()) ? items[index] : Undefined{};
}

/// The positions that a slice selects from `length` items.
Range slice_positions(int64_t length, const Value& start, const Value& stop, int64_t step) {
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = step > 0 ? length : length - 1;
  const auto position = [&](const Value& bound, int64_t omitted) {
    if (bound.is<None>()) return omitted;
    const int64_t index = bound.integer();
    return std::clamp(index < 0 ? index + length : index, lowest, highest);
  };
  return {position(start, step > 0 ? lowest : highest), position(stop, step > 0 ? highest : lowest),
          step};
}

Value strided_slice(const Value& object, const Items& positions) {
  Arena::spend(positions.size());
  const Items items(object);
  if (object.is<Text>()) {
    TextBuilder& out = TextBuilder::create();
    for (size_t i = 0; i < positions.size(); ++i) out << items[positions[i].integer()].text();
    return out.text();
  }
  Values selected;
  selected.reserve(positions.size());
  for (size_t i = 0; i < positions.size(); ++i) selected.push_back(items[positions[i].integer()]);
  const List* list = object.sequence();
  return as_list(selected, list == nullptr ? List::Kind::kList : list->kind);
}

}  // namespace

Value get_own_attribute(const Value& object, const Text& name) {
  object.require_defined();
  if (const auto* space = object.get<Namespace>()) {
    if (const Value* value = space->attributes->find(Value(name))) return *value;
  } else if (const Builtin* method = find_method(object, name.view())) {
    if (method->run != nullptr) return make_function(*method, object);
  } else if (auto* loop = object.object<Loop>()) {
    return loop->attribute(name.view());
  } else if (const auto* list = object.get<List>(); list != nullptr && list->is_group) {
    if (name.view() == "grouper") return list->data[0];
    if (name.view() == "list") return list->data[1];
  }
  return Undefined{name.view()};
}

Value get_attribute(const Value& object, const Text& name) {
  const auto* dict = object.object<const Dict>();
  if (dict == nullptr || find_method(object, name.view()) != nullptr) {
    return get_own_attribute(object, name);
  }
  const Value* value = dict->find(Value(name));
  return value == nullptr ? Undefined{name.view()} : *value;
}

Value get_item(const Value& object, const Value& key) {
  if (const auto* dict = object.object<const Dict>()) {
    if (const Value* value = dict->find(key)) return *value;
  } else if (key.is_integral() && is_indexable(object)) {
    return item_at(object, key.integer());
  }
  object.require_defined();
  return key.is<Text>() ? get_own_attribute(object, key.text()) : Undefined{};
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  object.require_defined();
  if (!is_indexable(object)) fail<UsageError>("cannot slice {}", object.type_name());
  const int64_t stride = step.is<None>() ? 1 : step.integer();
  if (stride == 0) fail<UsageError>("the step of a slice cannot be zero");
  const Range range = slice_positions(static_cast<int64_t>(length_of(object)), start, stop, stride);
  const Items positions(range);
  if (stride != 1 || object.is<Range>()) return strided_slice(object, positions);
  return contiguous_slice(object, range.start, positions.size());
}

}  // namespace tokenmill::jinja
