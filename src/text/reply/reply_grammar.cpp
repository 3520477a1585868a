#include "text/reply/reply_grammar.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/json.h"
#include "base/strings.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/compiler.h"
#include "text/grammar/schema/document.h"

namespace tokenmill {
namespace grammar {
namespace {

/// For the forms whose arguments are neither JSON nor Qwen's XML.
std::optional<ParameterSpelling> parameter_spelling(const ReplySyntax& syntax) {
  if (syntax.form == CallForm::name_and_literal) {
    return ParameterSpelling{"", ":", "", ReplySyntax::kStringMarker, ReplySyntax::kStringMarker,
                             ","};
  }
  if (syntax.form == CallForm::python_list) return ParameterSpelling{"", "=", "", "", "", ", "};
  if (syntax.form != CallForm::tagged_pairs) return std::nullopt;
  if (syntax.spelling.separator.empty()) {
    return ParameterSpelling{"<arg_key>", "</arg_key><arg_value>", "</arg_value>", "</arg_value>"};
  }
  return ParameterSpelling{"<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n",
                           "</arg_value>"};
}

/// Those forms have no grammar for any arguments at all, so they always follow the schema.
bool holds_to_schema(const ReplyPlan& plan, const Tool& tool) {
  return plan.enforces(tool) || (parameter_spelling(plan.syntax) && tool.types.allows(kObject));
}

/// Gemma is shown properties, and writes them, in alphabetical order.
void sort_properties(Json& schema) {
  if (!schema.is_structured()) return;
  for (Json& part : schema) sort_properties(part);
  const auto found = schema.find("properties");
  if (found == schema.end() || !found->is_object()) return;
  std::multimap<std::string, Json::object_t::value_type*> by_name;
  for (auto& entry : found->get_ref<Json::object_t&>())
    by_name.emplace(lowercase(entry.first), &entry);
  Json::object_t sorted;
  sorted.reserve(by_name.size());
  for (const auto& [name, entry] : by_name)
    sorted.emplace_back(entry->first, std::move(entry->second));
  *found = std::move(sorted);
}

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
    if (!holds_to_schema(plan_, tool)) {
      if (syntax_.form == CallForm::tagged_xml) {
        return add_text_without(from, ReplySyntax::kFunctionCloser);
      }
      if (!any_object_) any_object_ = add_schema(out_, true, Notation::json_object);
      return out_.call(from, *any_object_);
    }
    if (!tool.types.allows(kObject)) {
      fail<ToolSchemaError>("in the tool {}, the parameters must be an object", tool.name);
    }
    try {
      Json schema = parse_json(tool.parameters, "the schema");
      const bool is_gemma = syntax_.form == CallForm::name_and_literal;
      if (is_gemma) sort_properties(schema);
      // Such a spelling has only listed names, and these forms may hold an object instead.
      const bool spelled = syntax_.form == CallForm::tagged_xml ||
                           (parameter_spelling(syntax_) && schema.contains("properties"));
      if (!spelled)
        return out_.call(from, add_schema(out_, schema, Notation::json_object, tool.strict));
      const Rule rule = add_schema(out_, schema, Notation::parameters, tool.strict,
                                   parameter_spelling(syntax_).value_or(ParameterSpelling()));
      from = out_.call(out_.literal(from, is_gemma ? "{" : ""), rule);
      return out_.literal(from, is_gemma ? "}" : "");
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
        holds_to_schema(plan, tool) ? std::string_view(tool.parameters) : "";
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
  const auto is_enforced = [&](const Tool& tool) { return plan.enforces(tool); };
  if (!plan.content && !plan.must_call && std::ranges::none_of(plan.tools, is_enforced)) {
    return nullptr;
  }
  const auto build = [&](grammar::Builder& builder) {
    return grammar::ReplyCompiler(plan, builder).compile();
  };
  return cache.get(grammar::source_of_reply(plan), build, compile_budget, plan.owner);
}

}  // namespace tokenmill
