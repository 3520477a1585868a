#include "text/reply/reply_grammar.h"

#include <algorithm>

#include "base/json.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/compiler.h"

namespace tokenmill {
namespace grammar {
namespace {

/// Calls are spelled exactly as the templates spell earlier ones, so most of that text is forced.
class ReplyCompiler {
 public:
  ReplyCompiler(const ReplyPlan& plan, Builder& builder)
      : plan_(plan), syntax_(plan.syntax), out_(builder) {}

  Rule compile() {
    const Rule reply = out_.rule();
    const Node answer = add_reasoning(reply.start);
    if (!plan_.tools.empty()) {
      const Rule calls = out_.rule_of([&](Node from) { return add_calls(from); });
      const bool after_text = !plan_.must_call && !plan_.content && !is_bare();
      out_.link(out_.call(after_text ? add_free_text(answer) : answer, calls), reply.end());
    }
    if (plan_.must_call) return reply;
    out_.link(plan_.content ? out_.call(answer, add_constraint(out_, *plan_.content))
                            : add_free_text(answer),
              reply.end());
    return reply;
  }

 private:
  bool is_bare() const { return syntax_.form == CallForm::bare_json; }

  Node add_text_without(Node from, std::string_view marker) {
    return out_.text(from, texts_without(marker, out_.budget()), Spelling::plain);
  }

  Node add_reasoning(Node from) {
    if (plan_.reasoning == Reasoning::none) return from;
    const Node answer = out_.node();
    if (plan_.reasoning == Reasoning::possible) {
      out_.link(from, answer);
      from = out_.literal(from, syntax_.reasoning_opener);
    }
    from = out_.literal(add_text_without(from, syntax_.reasoning_closer), syntax_.reasoning_closer);
    out_.link(out_.literal(from, syntax_.reasoning_gap), answer);
    return answer;
  }

  /// Text in which the parser finds no call.
  Node add_free_text(Node from) {
    if (!is_bare()) return add_text_without(from, syntax_.call_opener);
    std::string start = R"(\s*(\{|)" + escape_regex(syntax_.call_opener) + ")";
    // Otherwise reasoning could pass for this text, and an unchecked call follow it.
    if (plan_.reasoning == Reasoning::possible) {
      start += R"(|\s*)" + escape_regex(syntax_.reasoning_opener);
    }
    const Dfa texts = compile_regex("^(?!" + start + ")", Match::anywhere, out_.budget());
    return out_.text(from, texts, Spelling::plain);
  }

  Node add_arguments(Node from, const Tool& tool) {
    const bool xml = syntax_.form == CallForm::tagged_xml;
    if (!plan_.must_call && !tool.strict) {
      if (xml) return add_text_without(from, ReplySyntax::kFunctionCloser);
      if (!any_object_) any_object_ = add_schema(out_, true, Notation::json_object);
      return out_.call(from, *any_object_);
    }
    try {
      return out_.call(from, add_schema(out_, parse_json(tool.parameters, "the schema"),
                                        xml ? Notation::parameters : Notation::json_object));
    } catch (const UsageError& error) {
      fail<ToolSchemaError>("in the tool {}, {}", tool.name, error.what());
    }
  }

  /// The text before a call's arguments, and after them.
  std::pair<std::string, std::string> frame_of(const Tool& tool) const {
    if (syntax_.form == CallForm::name_and_json) {
      return {fmt::format("{}{}{}", syntax_.call_opener, tool.name, ReplySyntax::kArgumentsMarker),
              ""};
    }
    std::string before = fmt::format(R"({{"name": {}, "{}": )", dump_json(tool.name),
                                     is_bare() ? "parameters" : "arguments");
    std::string after = "}";
    if (syntax_.form == CallForm::tagged_xml) {
      before = fmt::format("{}{}>\n", ReplySyntax::kFunctionOpener, tool.name);
      after = ReplySyntax::kFunctionCloser;
    }
    if (syntax_.call_closer.empty()) return {before, after};
    return {fmt::format("{}\n{}", syntax_.call_opener, before),
            fmt::format("{}\n{}", after, syntax_.call_closer)};
  }

  Node add_calls(Node from) {
    const Rule call = out_.rule();
    for (const Tool& tool : plan_.tools) {
      const auto [before, after] = frame_of(tool);
      out_.link(out_.literal(add_arguments(out_.literal(call.start, before), tool), after),
                call.end());
    }
    // Llama's templates refuse a turn with several calls.
    if (is_bare()) return out_.call(out_.optional(from, syntax_.call_opener), call);

    const bool list = syntax_.form == CallForm::json_list;
    if (list) from = out_.literal(out_.optional(out_.literal(from, syntax_.call_opener), " "), "[");
    from = out_.call(from, call);
    if (plan_.parallel_calls) {
      const char* separator = syntax_.call_closer.empty() ? "" : "\n";
      const Rule another = out_.rule_of(
          [&](Node at) { return out_.call(out_.literal(at, list ? ", " : separator), call); });
      from = out_.repeat(from, another, {});
    }
    return out_.literal(from, list ? "]" : "");
  }

  const ReplyPlan& plan_;
  const ReplySyntax& syntax_;
  Builder& out_;
  std::optional<Rule> any_object_;
};

/// All that the grammar depends on, but for the syntax, which a cache's model fixes.
std::string source_of_reply(const ReplyPlan& plan) {
  std::string source = fmt::format("reply {} {} {}", static_cast<int>(plan.reasoning),
                                   plan.must_call, plan.parallel_calls);
  for (const Tool& tool : plan.tools) {
    const std::string_view schema =
        plan.must_call || tool.strict ? std::string_view(tool.parameters) : "";
    source += fmt::format("\ntool {} {} {}", tool.name, schema.size(), schema);
  }
  if (plan.content) {
    source += fmt::format("\n{} {}", static_cast<int>(plan.content->kind), plan.content->text);
  }
  return source;
}

}  // namespace
}  // namespace grammar

std::shared_ptr<const Grammar> reply_grammar(const ReplyPlan& plan, GrammarCache& cache,
                                             CompileBudget compile_budget) {
  if (!plan.content && !plan.must_call && std::ranges::none_of(plan.tools, &Tool::strict)) {
    return nullptr;
  }
  const auto build = [&](grammar::Builder& builder) {
    return grammar::ReplyCompiler(plan, builder).compile();
  };
  return cache.get(grammar::source_of_reply(plan), build, compile_budget, plan.owner);
}

}  // namespace tokenmill
