#include "text/jinja/builtins.h"

namespace tokenmill::jinja {
namespace {

/// Bounds the memory of argument lists, which live outside the arena.
constexpr size_t kMaxArguments = 1024;

/// Empty past the last parameter.
std::string_view parameter_name(const Builtin& builtin, size_t index) {
  std::string_view rest = builtin.parameters;
  for (; index > 0; --index) {
    const size_t space = rest.find(' ');
    if (space == std::string_view::npos) return {};
    rest.remove_prefix(space + 1);
  }
  return rest.substr(0, rest.find(' '));
}

}  // namespace

void Arguments::add_positional(const Value& value) {
  if (positional.size() == kMaxArguments) {
    fail<LimitError>("a call has more than the limit of {} arguments", kMaxArguments);
  }
  positional.push_back(value);
}

void Arguments::add_keyword(const Value& name, const Value& value) {
  if (keywords.find(name) != nullptr) {
    fail<UsageError>("the argument '{:.100}' is given twice", name.text().view());
  }
  keywords.set(Value(name.text()), value);
}

Call::Call(const Builtin& builtin, const Value& subject, const Arguments& given)
    : self(subject), arguments(given), builtin_(builtin) {
  if (builtin.parameters == "*") return;
  const size_t count = arguments.positional.size();
  if (count > 0 && parameter_name(builtin, count - 1).empty()) {
    fail<UsageError>("too many arguments for {}", builtin.name);
  }
  for (const Dict::Entry& entry : arguments.keywords.entries()) {
    const std::string_view name = entry.key.text().view();
    for (size_t index = count; parameter_name(builtin, index) != name; ++index) {
      if (parameter_name(builtin, index).empty()) {
        fail<UsageError>("unexpected argument '{:.100}' for {}", name, builtin.name);
      }
    }
  }
}

const Value* Call::find(size_t index) const {
  if (index < arguments.positional.size()) return &arguments.positional[index];
  if (arguments.keywords.size() == 0) return nullptr;
  return arguments.keywords.find(parameter_name(builtin_, index));
}

const Value& Call::operator[](size_t index) const {
  const Value* value = find(index);
  if (value == nullptr) fail<UsageError>("too few arguments for {}", builtin_.name);
  return *value;
}

Value Call::get(size_t index, const Value& fallback) const {
  const Value* value = find(index);
  return value == nullptr ? fallback : *value;
}

Value Builtin::operator()(const Value& self, const Arguments& arguments) const {
  Arena::descend();
  Arena::spend(arguments.positional.size());
  if (run == nullptr) fail<UsageError>("a template may not change a value with {}()", name);
  return run(Call(*this, self, arguments));
}

const Function* make_function(const Builtin& builtin, const Value& self) {
  return Arena::make<Function>(&builtin, self);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* find_filter(std::string_view name) {
  for (const auto table : {text_filters(), sequence_filters(), number_filters()}) {
    if (const Builtin* filter = find_builtin(table, name)) return filter;
  }
  return nullptr;
}

}  // namespace tokenmill::jinja
