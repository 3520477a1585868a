#include "text/jinja/parser.h"

#include "text/jinja/expression_parser.h"
#include "text/jinja/shadowing.h"

namespace tokenmill::jinja {
namespace {

class StatementParser {
 public:
  explicit StatementParser(Program& program) : program_(program), in_(program) {}

  void run() {
    try {
      program_.body = block({}, 1);
      undefine_shadowed_names(program_);
    } catch (const LimitError& error) {
      fail_syntax(in_.peek().line, error.what());
    }
  }

 private:
  using Kind = Statement::Kind;

  Statement& add(Kind kind) {
    return program_.statements.emplace_back(Statement{kind, in_.peek().line});
  }

  void end_tag() { in_.expect(Token::Kind::kTagEnd, "'%}'"); }

  /// Reads up to the name of a tag among `ends`, or with none, to the end of the template.
  Block block(std::initializer_list<std::string_view> ends, int first_line) {
    Arena::descend();
    Block statements;
    while (in_.peek().kind != Token::Kind::kEnd) {
      if (!in_.accept(Token::Kind::kTagBegin)) {
        statements.push_back(&output());
        continue;
      }
      if (std::any_of(ends.begin(), ends.end(), [&](auto end) { return in_.next_is(end); })) {
        return statements;
      }
      statements.push_back(&tag());
      end_tag();
    }
    if (ends.size() != 0) fail_syntax(first_line, fmt::format("'{}' is missing", *ends.begin()));
    return statements;
  }

  /// Finishes the opening tag, then reads a block.
  Block body(std::initializer_list<std::string_view> ends) {
    in_.accept(":");
    const int line = in_.peek().line;
    end_tag();
    return block(ends, line);
  }

  Block body_through(std::string_view end) {
    Block statements = body({end});
    in_.expect(end);
    return statements;
  }

  Statement& output() {
    Statement& statement = add(Kind::kOutput);
    if (in_.accept(Token::Kind::kOutputBegin)) {
      statement.value = in_.expressions();
      in_.expect(Token::Kind::kOutputEnd, "'}}'");
    } else {
      statement.value = in_.literal(Text::borrow(in_.expect(Token::Kind::kData, "text").text));
    }
    return statement;
  }

  Statement& tag() {
    const Token& name = in_.expect(Token::Kind::kName, "the name of a tag");
    if (name.text == "if") return if_tag();
    if (name.text == "for") return for_tag();
    if (name.text == "set") return set_tag();
    if (name.text == "macro") return macro_tag();
    if (name.text == "call") return call_tag();
    if (name.text == "filter") return filter_tag();
    if (name.text == "with") return with_tag();
    if (name.text == "generation") return generation_tag();
    if (name.text == "break" || name.text == "continue") {
      if (!in_loop_) fail_syntax(name.line, fmt::format("'{}' is outside a loop", name.text));
      return add(name.text == "break" ? Kind::kBreak : Kind::kContinue);
    }
    const bool closes = name.text.starts_with("end") || name.text.starts_with("el");
    fail_syntax(name.line,
                fmt::format("{} tag '{:.40}'", closes ? "unexpected" : "unsupported", name.text));
  }

  Statement& if_tag() {
    Statement& statement = add(Kind::kIf);
    do {
      const Expression* condition = in_.expressions(false);
      statement.branches.push_back({condition, body({"endif", "elif", "else"})});
    } while (in_.accept("elif"));
    if (in_.accept("else")) statement.otherwise = body({"endif"});
    in_.expect("endif");
    return statement;
  }

  Statement& for_tag() {
    Statement& statement = add(Kind::kFor);
    statement.target = in_.target();
    in_.expect("in");
    statement.value = in_.expressions(false);
    if (in_.accept("if")) statement.condition = in_.expression();
    statement.recursive = in_.accept("recursive");
    const bool in_outer_loop = std::exchange(in_loop_, true);
    statement.body = body({"endfor", "else"});
    in_loop_ = in_outer_loop && !statement.recursive;
    if (in_.accept("else")) statement.otherwise = body({"endfor"});
    in_loop_ = in_outer_loop;
    in_.expect("endfor");
    return statement;
  }

  Statement& set_tag() {
    Statement& statement = add(Kind::kSet);
    statement.target = in_.target();
    if (in_.accept("=")) {
      statement.value = in_.expressions();
      return statement;
    }
    statement.kind = Kind::kCapture;
    while (in_.accept("|")) statement.filters.push_back(in_.filter(nullptr));
    statement.body = body_through("endset");
    return statement;
  }

  Statement& filter_tag() {
    Statement& statement = add(Kind::kCapture);
    do {
      statement.filters.push_back(in_.filter(nullptr));
    } while (in_.accept("|"));
    statement.body = body_through("endfilter");
    return statement;
  }

  Statement& with_tag() {
    Statement& statement = add(Kind::kWith);
    while (in_.peek().kind != Token::Kind::kTagEnd) {
      if (!statement.bindings.empty()) in_.expect(",");
      Statement& binding = add(Kind::kSet);
      binding.target = in_.target();
      in_.expect("=");
      binding.value = in_.expression();
      statement.bindings.push_back(&binding);
    }
    statement.body = body_through("endwith");
    return statement;
  }

  /// Marks the assistant's text for training. For a prompt it is only a scope.
  Statement& generation_tag() {
    Statement& statement = add(Kind::kWith);
    statement.body = body_through("endgeneration");
    return statement;
  }

  Statement& macro_tag() {
    Statement& statement = add(Kind::kMacro);
    statement.target = in_.variable();
    in_.expect("(");
    read_parameters(statement);
    read_macro_body(statement, "endmacro");
    return statement;
  }

  Statement& call_tag() {
    Statement& statement = add(Kind::kCall);
    if (in_.accept("(")) read_parameters(statement);
    statement.value = in_.expression();
    if (statement.value->kind != Expression::Kind::kCall)
      fail_syntax(statement.line, "expected a call");
    read_macro_body(statement, "endcall");
    return statement;
  }

  void read_parameters(Statement& macro) {
    in_.separated(")", [&] {
      const Symbol symbol = in_.variable()->symbol;
      macro.parameters.push_back({symbol, in_.accept("=") ? in_.expression() : nullptr});
    });
  }

  void read_macro_body(Statement& macro, std::string_view end) {
    const size_t caller_reads = in_.reads(kCallerSymbol);
    const size_t varargs_reads = in_.reads(kVarargsSymbol);
    const size_t kwargs_reads = in_.reads(kKwargsSymbol);
    const bool in_outer_loop = std::exchange(in_loop_, false);
    macro.body = body_through(end);
    in_loop_ = in_outer_loop;
    const auto takes = [&](Symbol symbol, size_t reads_before) {
      return in_.reads(symbol) > reads_before &&
             std::ranges::count(macro.parameters, symbol, &Parameter::symbol) == 0;
    };
    macro.takes_caller = takes(kCallerSymbol, caller_reads);
    macro.takes_varargs = takes(kVarargsSymbol, varargs_reads);
    macro.takes_kwargs = takes(kKwargsSymbol, kwargs_reads);
  }

  Program& program_;
  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

std::unique_ptr<const Program> parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    fail("it is longer than the limit of {} bytes", kMaxSourceBytes);
  const Arena meter;  // Guards the stack; the program keeps nothing in it.
  auto program = std::make_unique<Program>();
  program->tokens = tokenize(source);
  StatementParser(*program).run();
  return program;
}

}  // namespace tokenmill::jinja
