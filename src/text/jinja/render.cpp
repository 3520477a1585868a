#include "text/jinja/render.h"

#include "text/jinja/access.h"
#include "text/jinja/loop.h"
#include "text/jinja/print.h"
#include "text/jinja/scope.h"

namespace tokenmill::jinja {
namespace {

/// One rendering.
class Evaluator {
 public:
  Evaluator(const Program& program, const Dict& variables)
      : program_(program), variables_(program, variables) {}

  Text run() {
    try {
      TextBuilder& out = TextBuilder::create();
      execute(program_.body, nullptr, out);
      return out.text();
    } catch (const Refusal&) {
      throw;
    } catch (const LimitError& error) {
      fail<LimitError>("line {}: {}", line_, error.what());
    } catch (const UsageError& error) {
      fail<UsageError>("line {}: {}", line_, error.what());
    }
  }

 private:
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  Flow execute(const Block& block, Scope* scope, TextBuilder& out) {
    Arena::descend();
    for (const Statement* statement : block) {
      line_ = statement->line;
      const Flow flow = execute(*statement, scope, out);
      if (flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow execute(const Statement& statement, Scope* scope, TextBuilder& out) {
    Arena::spend(1);
    switch (statement.kind) {
      case Statement::Kind::kOutput:
        out << to_text(evaluate(*statement.value, scope));
        break;
      case Statement::Kind::kIf:
        for (const Branch& branch : statement.branches) {
          if (evaluate(*branch.condition, scope).truthy()) return execute(branch.body, scope, out);
        }
        return execute(statement.otherwise, scope, out);
      case Statement::Kind::kFor:
        return execute_loop(statement, evaluate(*statement.value, scope), 0, scope, out);
      case Statement::Kind::kSet:
        assign(*statement.target, evaluate(*statement.value, scope), scope);
        break;
      case Statement::Kind::kCapture:
        return execute_capture(statement, scope, out);
      case Statement::Kind::kWith:
        return execute_with(statement, scope, out);
      case Statement::Kind::kMacro:
        assign(*statement.target, Variables::capture(statement, scope), scope);
        break;
      case Statement::Kind::kCall:
        execute_call(statement, scope, out);
        break;
      case Statement::Kind::kBreak:
        return Flow::kBreak;
      case Statement::Kind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow execute_loop(const Statement& statement, const Value& iterable, int64_t depth, Scope* scope,
                    TextBuilder& out) {
    const auto accepts = [&](const Value& item) {
      const Variables::Nested inner(variables_, scope);
      assign(*statement.target, item, inner.get());
      return evaluate(*statement.condition, inner.get()).truthy();
    };
    const LoopFilter filter = std::cref(accepts);
    Loop* loop =
        Arena::make<Loop>(iterable, statement.condition == nullptr ? nullptr : &filter, depth,
                          statement.recursive ? Variables::capture(statement, scope) : nullptr);
    // Jinja runs `else` unless some iteration reached the end of the body.
    bool completed_one = false;
    while (const std::optional<Value> item = loop->next()) {
      const Variables::Nested inner(variables_, scope);
      line_ = statement.line;
      variables_.set(inner.get(), kLoopSymbol, loop);
      assign(*statement.target, *item, inner.get());
      const Flow flow = execute(statement.body, inner.get(), out);
      if (flow == Flow::kBreak) break;
      completed_one = completed_one || flow == Flow::kNext;
    }
    loop->finish();
    if (completed_one) return Flow::kNext;
    const Variables::Nested inner(variables_, scope);
    return execute(statement.otherwise, inner.get(), out);
  }

  Flow execute_capture(const Statement& statement, Scope* scope, TextBuilder& out) {
    const Variables::Nested inner(variables_, scope);
    TextBuilder& captured = TextBuilder::create();
    const Flow flow = execute(statement.body, inner.get(), captured);
    if (flow != Flow::kNext) return flow;
    line_ = statement.line;
    Value value = captured.text();
    for (const Expression* filter : statement.filters)
      value = apply_builtin(value, *filter, inner.get());
    if (statement.target == nullptr) {
      out << value.text();
    } else {
      assign(*statement.target, value, scope);
    }
    return Flow::kNext;
  }

  Flow execute_with(const Statement& statement, Scope* scope, TextBuilder& out) {
    const Variables::Nested inner(variables_, scope);
    for (const Statement* binding : statement.bindings) {
      assign(*binding->target, evaluate(*binding->value, scope), inner.get());
    }
    return execute(statement.body, inner.get(), out);
  }

  void execute_call(const Statement& statement, Scope* scope, TextBuilder& out) {
    const Value callee = evaluate(*statement.value->subject, scope);
    Arguments arguments = evaluate_arguments(*statement.value, scope);
    arguments.add_keyword(Text::borrow("caller"), Variables::capture(statement, scope));
    out << to_text(call(callee, arguments));
  }

  void assign(const Expression& target, const Value& value, Scope* scope) {
    if (target.kind == Expression::Kind::kVariable) {
      variables_.set(scope, target.symbol, value);
    } else if (target.kind == Expression::Kind::kAttribute) {
      const Value object = evaluate(*target.subject, scope);
      const auto* space = object.get<Namespace>();
      if (space == nullptr) fail<UsageError>("only a namespace's attributes can be set");
      space->attributes->set(target.value, value);
    } else {
      Arena::descend();
      const Items items(value);
      if (items.size() != target.operands.size()) {
        fail<UsageError>("cannot unpack {} values into {}", items.size(), target.operands.size());
      }
      Arena::spend(items.size());
      for (size_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i], scope);
    }
  }

  Value evaluate(const Expression& expression, Scope* scope) {
    Arena::descend();
    if (expression.kind == Expression::Kind::kLiteral) return expression.value;
    if (expression.kind == Expression::Kind::kVariable)
      return variables_.get(scope, expression.symbol);
    const int outer_line = std::exchange(line_, expression.line);
    Value result;
    if (expression.kind == Expression::Kind::kCall) {
      result = evaluate_call(expression, scope);
    } else if (expression.subject == nullptr) {
      result = evaluate_container(expression, scope);
    } else {
      result = evaluate_on(evaluate(*expression.subject, scope), expression, scope);
    }
    line_ = outer_line;
    return result;
  }

  Value evaluate_on(const Value& subject, const Expression& expression, Scope* scope) {
    const auto operand = [&](size_t index) { return evaluate(*expression.operands[index], scope); };
    switch (expression.kind) {
      case Expression::Kind::kAttribute:
        return get_attribute(subject, expression.value.text());
      case Expression::Kind::kItem:
        return get_item(subject, operand(0));
      case Expression::Kind::kSlice:
        return evaluate_slice(subject, expression, scope);
      case Expression::Kind::kBuiltin:
        return apply_builtin(subject, expression, scope);
      case Expression::Kind::kNot:
        return !subject.truthy();
      case Expression::Kind::kNegate:
        return negate(subject);
      case Expression::Kind::kBinary:
        return apply(expression.operators[0], subject, operand(0));
      case Expression::Kind::kComparison:
        return evaluate_comparison(subject, expression, scope);
      case Expression::Kind::kAnd:
        return subject.truthy() ? operand(0) : subject;
      case Expression::Kind::kOr:
        return subject.truthy() ? subject : operand(0);
      case Expression::Kind::kConditional:
        return operand(subject.truthy() ? 0 : 1);
      default:  // The kinds that wrap an argument.
        return subject;
    }
  }

  Value evaluate_container(const Expression& expression, Scope* scope) {
    const auto& operands = expression.operands;
    if (expression.kind == Expression::Kind::kDict) {
      Dict& dict = Dict::create();
      dict.reserve(operands.size() / 2);
      for (size_t i = 0; i < operands.size(); i += 2) {
        const Value key = evaluate(*operands[i], scope);
        dict.set(key, evaluate(*operands[i + 1], scope));
      }
      return &dict;
    }
    Values items;
    items.reserve(operands.size());
    for (const Expression* operand : operands) items.push_back(evaluate(*operand, scope));
    return as_list(items, expression.kind == Expression::Kind::kTuple ? List::Kind::kTuple
                                                                      : List::Kind::kList);
  }

  Value evaluate_comparison(Value left, const Expression& chain, Scope* scope) {
    for (size_t i = 0; i < chain.operands.size(); ++i) {
      const Value right = evaluate(*chain.operands[i], scope);
      if (!apply(chain.operators[i], left, right).truthy()) return false;
      left = right;
    }
    return true;
  }

  Value evaluate_slice(const Value& subject, const Expression& slice, Scope* scope) {
    const Value start = evaluate(*slice.operands[0], scope);
    const Value stop = evaluate(*slice.operands[1], scope);
    return get_slice(subject, start, stop, evaluate(*slice.operands[2], scope));
  }

  Value apply_builtin(const Value& subject, const Expression& expression, Scope* scope) {
    // Not a syntax error: templates name other engines' filters in branches that Jinja never takes.
    if (expression.builtin == nullptr) {
      fail<UsageError>("unsupported filter or test '{:.100}'", expression.value.text().view());
    }
    return (*expression.builtin)(subject, evaluate_arguments(expression, scope));
  }

  Arguments evaluate_arguments(const Expression& expression, Scope* scope) {
    Arguments arguments;
    for (const Expression* operand : expression.operands) {
      const Value value = evaluate(*operand, scope);
      if (operand->kind == Expression::Kind::kKeyword) {
        arguments.add_keyword(operand->value, value);
      } else if (operand->kind == Expression::Kind::kSpreadKeywords) {
        for (const auto& [name, item] : value.dict().entries()) arguments.add_keyword(name, item);
      } else if (operand->kind == Expression::Kind::kSpread) {
        for (const Value& item : items_of(value)) arguments.add_positional(item);
      } else {
        arguments.add_positional(value);
      }
    }
    return arguments;
  }

  Value evaluate_call(const Expression& expression, Scope* scope) {
    const Expression& function = *expression.subject;
    Value callee;
    if (function.kind == Expression::Kind::kAttribute) {
      // A method that is called at once needs no memory for binding it.
      const Value object = evaluate(*function.subject, scope);
      if (const Builtin* method = find_method(object, function.value.text().view())) {
        return (*method)(object, evaluate_arguments(expression, scope));
      }
      callee = get_attribute(object, function.value.text());
    } else {
      callee = evaluate(function, scope);
    }
    return call(callee, evaluate_arguments(expression, scope));
  }

  Value call(const Value& callee, const Arguments& arguments) {
    if (const auto* function = callee.object<const Function>()) {
      return (*function->builtin)(function->self, arguments);
    }
    callee.require_defined();
    TextBuilder& out = TextBuilder::create();
    if (const auto* macro = callee.object<const Macro>()) {
      const Variables::Nested inner(variables_, macro->scope);
      bind_arguments(*macro->definition, arguments, inner.get());
      execute(macro->definition->body, inner.get(), out);
    } else if (const auto* loop = callee.object<Loop>()) {
      const Macro* recursion = loop->recursion();
      if (recursion == nullptr || arguments.positional.size() != 1) {
        fail<UsageError>("loop() takes one argument, in a loop marked recursive");
      }
      execute_loop(*recursion->definition, arguments.positional[0], loop->depth() + 1,
                   recursion->scope, out);
    } else {
      fail<UsageError>("cannot call {}", callee.type_name());
    }
    return out.text();
  }

  void bind_arguments(const Statement& macro, const Arguments& arguments, Scope* scope) {
    const std::span<const Value> positional = arguments.positional;
    const std::span<const Parameter> parameters = macro.parameters;
    const size_t by_position = std::min(positional.size(), parameters.size());
    Arena::spend(parameters.size() * (1 + arguments.keywords.size()));
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Symbol symbol = parameters[i].symbol;
      variables_.set(scope, symbol,
                     i < by_position ? positional[i] : Undefined{program_.names[symbol]});
    }
    if (macro.takes_varargs) {
      variables_.set(scope, kVarargsSymbol,
                     make_list(positional.subspan(by_position), List::Kind::kTuple));
    } else if (positional.size() > by_position) {
      fail<UsageError>("the macro takes at most {} arguments", parameters.size());
    }
    if (macro.takes_caller) variables_.set(scope, kCallerSymbol, Undefined{"caller"});
    Dict* extra = macro.takes_kwargs ? &Dict::create() : nullptr;
    if (extra != nullptr) variables_.set(scope, kKwargsSymbol, extra);

    const auto unbound = parameters.subspan(by_position);
    for (const auto& [key, value] : arguments.keywords.entries()) {
      const std::string_view name = key.text().view();
      const auto match = std::ranges::find_if(unbound, [&](const Parameter& parameter) {
        return program_.names[parameter.symbol] == name;
      });
      if (match != unbound.end()) {
        variables_.set(scope, match->symbol, value);
      } else if (macro.takes_caller && name == "caller") {
        variables_.set(scope, kCallerSymbol, value);
      } else if (extra != nullptr) {
        extra->set(key, value);
      } else {
        fail<UsageError>("unexpected argument '{:.100}' for the macro", name);
      }
    }
    for (const auto& [symbol, fallback] : unbound) {
      if (fallback != nullptr && arguments.keywords.find(program_.names[symbol]) == nullptr) {
        variables_.set(scope, symbol, evaluate(*fallback, scope));
      }
    }
  }

  const Program& program_;
  Variables variables_;
  int line_ = 1;  ///< After a failure, the line that failed.
};

}  // namespace

Text render(const Program& program, const Dict& variables) {
  return Evaluator(program, variables).run();
}

}  // namespace tokenmill::jinja
