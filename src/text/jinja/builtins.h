#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace tokenmill::jinja {

struct Builtin;

struct Arguments {
  std::vector<Value> positional;
  Dict keywords;

  void add_positional(const Value& value);
  void add_keyword(const Value& name, const Value& value);
};

/// What a builtin receives: its subject, and its arguments by their position in its signature.
class Call {
 public:
  Call(const Builtin& builtin, const Value& subject, const Arguments& given);

  /// Fails if the argument was not given.
  const Value& operator[](size_t index) const;
  Value get(size_t index, const Value& fallback = None{}) const;
  bool flag(size_t index) const { return get(index).truthy(); }

  const Value& self;
  const Arguments& arguments;

 private:
  const Value* find(size_t index) const;

  const Builtin& builtin_;
};

/// A filter, test, method or global function.
struct Builtin {
  std::string_view name;
  /// Names with spaces between. "*" accepts any arguments.
  std::string_view parameters;
  /// Null for a method that the sandbox hides because it would change its object.
  Value (*run)(const Call&);

  Value operator()(const Value& self, const Arguments& arguments) const;
};

/// A builtin as a value, bound to its subject.
struct Function {
  const Builtin* builtin;
  Value self;
};

const Function* make_function(const Builtin& builtin, const Value& self = {});

// These return null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_global(std::string_view name);
const Builtin* find_method(const Value& object, std::string_view name);

std::span<const Builtin> text_filters();
std::span<const Builtin> number_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> string_methods();

/// What `raise_exception` throws: the template's own objection to a request.
class Refusal : public UsageError {
 public:
  using UsageError::UsageError;
};

int64_t truncate_to_integer(double number);

}  // namespace tokenmill::jinja
