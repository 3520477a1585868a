#include "text/reply/reply_grammar.h"

#include <algorithm>

#include "base/json.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/compiler.h"
#include "text/grammar/schema/document.h"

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
      const bool after_text = !plan_.must_call && !plan_.content && !is_bare() && !has_channels();
      out_.link(out_.call(after_text ? add_free_text(answer) : answer, calls), reply.end());
    }
    if (plan_.must_call) return reply;
    const Node text = out_.literal(answer, at_header() ? ReplySyntax::kFinalHeader : "");
    out_.link(
        plan_.content ? out_.call(text, add_constraint(out_, *plan_.content)) : add_free_text(text),
        reply.end());
    return reply;
  }

 private:
  bool is_bare() const { return syntax_.form == CallForm::bare_json; }
  bool has_channels() const { return syntax_.form == CallForm::channels; }
  bool at_header() const { return has_channels() && plan_.reasoning != Reasoning::none; }

  Node add_text_without(Node from, std::string_view marker) {
    return out_.text(from, texts_without(marker, out_.budget()), Spelling::plain);
  }

  Node add_reasoning(Node from) {
    if (plan_.reasoning == Reasoning::none) return from;
    const Node answer = out_.node();
    if (plan_.reasoning == Reasoning::possible) {
      out_.link(from, answer);
      from = out_.literal(out_.optional(from, syntax_.reasoning_lead), syntax_.reasoning_opener);
    }
    from = out_.literal(add_text_without(from, syntax_.reasoning_closer), syntax_.reasoning_closer);
    out_.link(out_.literal(from, syntax_.reasoning_gap), answer);
    return answer;
  }

  /// Text in which the parser finds no call.
  Node add_free_text(Node from) {
    Budget& budget = out_.budget();
    if (!is_bare()) {
      Dfa texts = Dfa::of_length(0, -1, budget);
      for (const std::string_view opener : syntax_.call_openers) {
        texts = intersect(texts, texts_without(opener, budget), budget);
      }
      return out_.text(from, texts, Spelling::plain);
    }
    std::string start = R"(\{)";
    for (const std::string_view opener : syntax_.call_openers) start += '|' + escape_regex(opener);
    // Otherwise reasoning could pass for this text, and an unchecked call follow it.
    if (plan_.reasoning == Reasoning::possible)
      start += '|' + escape_regex(syntax_.reasoning_opener);
    const Dfa texts = compile_regex(R"(^(?!\s*()" + start + "))", Match::anywhere, budget);
    return out_.text(from, texts, Spelling::plain);
  }

  Node add_arguments(Node from, const Tool& tool) {
    const bool xml = syntax_.form == CallForm::tagged_xml;
    if (!plan_.must_call && !tool.strict) {
      if (xml) return add_text_without(from, ReplySyntax::kFunctionCloser);
      if (!any_object_) any_object_ = add_schema(out_, true, Notation::json_object);
      return out_.call(from, *any_object_);
    }
    if (!tool.types.allows(kObject)) {
      fail<ToolSchemaError>("in the tool {}, the parameters must be an object", tool.name);
    }
    try {
      return out_.call(from,
                       add_schema(out_, parse_json(tool.parameters, "the schema"),
                                  xml ? Notation::parameters : Notation::json_object, tool.strict));
    } catch (const UsageError& error) {
      fail<ToolSchemaError>("in the tool {}, {}", tool.name, error.what());
    }
  }

  /// What comes before a call's arguments.
  Node add_head(Node from, const Tool& tool) {
    const CallSpelling& spelling = syntax_.spelling;
    Node at = out_.literal(out_.literal(from, spelling.before_name), tool.name);
    if (spelling.numbered) {
      const Rule digit = out_.character_rule({{'0', '9'}}, Spelling::plain);
      at = out_.repeat(out_.literal(at, ":"), digit, {1, 5});
    }
    at = out_.literal(at, spelling.after_name);
    if (has_channels()) {  // The model writes the first order, and its template this one.
      const std::string header =
          fmt::format(" to=functions.{}<|channel|>commentary json<|message|>", tool.name);
      out_.link(out_.literal(from, header), at);
    }
    return at;
  }

  Node add_calls(Node from) {
    const CallSpelling& spelling = syntax_.spelling;
    const Rule call = out_.rule();
    for (const Tool& tool : plan_.tools) {
      const Node end = add_arguments(add_head(call.start, tool), tool);
      out_.link(out_.literal(end, spelling.after_arguments), call.end());
    }
    // Llama's templates refuse a turn with several calls, and in channels a call ends the turn.
    if (is_bare()) {
      for (const std::string_view opener : syntax_.call_openers) from = out_.optional(from, opener);
      return out_.call(from, call);
    }
    if (has_channels()) {
      if (at_header()) return out_.call(from, call);
      from = out_.literal(out_.literal(from, syntax_.reasoning_closer), syntax_.reasoning_gap);
      return out_.call(from, call);
    }

    if (syntax_.form == CallForm::json_list) {
      from = out_.literal(out_.optional(out_.literal(from, syntax_.call_openers[0]), " "), "[");
    } else {
      from = out_.literal(from, spelling.start);
    }
    from = out_.call(from, call);
    if (plan_.parallel_calls) {
      const Rule another = out_.rule_of(
          [&](Node at) { return out_.call(out_.literal(at, spelling.separator), call); });
      from = out_.repeat(from, another, {});
    }
    return out_.literal(from, spelling.end);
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
    source += fmt::format("\ntool {} {} {} {}", tool.name, tool.strict, schema.size(), schema);
  }
  if (plan.content) {
    source += fmt::format("\n{} {} {}", static_cast<int>(plan.content->kind), plan.content->strict,
                          plan.content->text);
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
