#include "text/jinja/loop.h"

#include "text/jinja/operators.h"

namespace tokenmill::jinja {

std::optional<Value> Loop::item(size_t position) {
  if (filter_ == nullptr) {
    if (position >= items_.size()) return std::nullopt;
    return items_[position];
  }
  while (accepted_.size() <= position && filtered_ < items_.size()) {
    const Value candidate = items_[filtered_++];
    if ((*filter_)(candidate)) accepted_.push_back(candidate);
  }
  if (position >= accepted_.size()) return std::nullopt;
  return accepted_[position];
}

std::optional<Value> Loop::next() {
  std::optional<Value> value = item(started_);
  if (value) ++started_;
  return value;
}

void Loop::finish() {
  if (filter_ != nullptr) items_ = Items(as_list(accepted_));
  filter_ = nullptr;
}

size_t Loop::length() {
  if (filter_ == nullptr) return items_.size();
  item(items_.size());
  return accepted_.size();
}

Value Loop::attribute(std::string_view name) {
  if (name == "index0") return index();
  if (name == "index") return index() + 1;
  if (name == "first") return index() == 0;
  if (name == "last") return !item(index() + 1).has_value();
  if (name == "length") return length();
  if (name == "revindex") return length() - index();
  if (name == "revindex0") return length() - index() - 1;
  if (name == "depth0") return depth_;
  if (name == "depth") return depth_ + 1;
  if (name == "nextitem") return item(index() + 1).value_or(Undefined{name});
  if (name == "previtem" && index() > 0) return item(index() - 1).value_or(Undefined{name});
  return Undefined{name};
}

bool Loop::changed(const Value& values) {
  return !equal(std::exchange(last_changed_, values), values);
}

}  // namespace tokenmill::jinja
