#pragma once

#include <functional>
#include <optional>

#include "text/jinja/value.h"

namespace tokenmill::jinja {

/// The `if` clause of a `for` loop.
using LoopFilter = std::function<bool(const Value& item)>;

/// The `loop` variable. It filters no further ahead than it must, because the filter may read a
/// namespace that the body changes.
class Loop {
 public:
  Loop(const Value& iterable, const LoopFilter* filter, int64_t depth, const Macro* recursion)
      : items_(iterable), filter_(filter), depth_(depth), recursion_(recursion) {}

  /// Moves to the next item, if there is one.
  std::optional<Value> next();
  /// Lets go of the filter. The loop itself may live on in a namespace.
  void finish();

  size_t index() const { return started_ - 1; }
  size_t length();
  int64_t depth() const { return depth_; }
  /// The loop's statement and scope if it is `recursive`; otherwise null.
  const Macro* recursion() const { return recursion_; }

  Value attribute(std::string_view name);
  /// Whether `values` differ from those of the previous call.
  bool changed(const Value& values);

 private:
  std::optional<Value> item(size_t position);

  Items items_;
  const LoopFilter* filter_;
  int64_t depth_;
  const Macro* recursion_;
  size_t started_ = 0;
  size_t filtered_ = 0;
  Values accepted_;
  Value last_changed_;
};

}  // namespace tokenmill::jinja
