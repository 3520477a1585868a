#include "service/reply_format.h"

#include "service/api_error.h"
#include "service/request.h"
#include "text/reply/reasoning_start.h"
#include "text/reply/reply_grammar.h"

namespace tokenmill {

ReplyFormats::ReplyFormats(const Runtime& runtime)
    : tokenizer_(runtime.tokenizer()),
      syntax_(runtime.chat_template() != nullptr ? runtime.chat_template()->syntax()
                                                 : ReplySyntax()),
      markers_(syntax_.special_tokens(tokenizer_)),
      grammars_(tokenizer_, runtime.model().config().vocab_size, markers_) {}

std::shared_ptr<const Grammar> ReplyFormats::fit(CompletionParams& params, bool continues,
                                                 std::span<const TokenId> prompt,
                                                 CompileBudget compile_budget) {
  ReplyPlan& plan = params.reply;
  plan.syntax = syntax_;
  if (params.chat && params.splits_reasoning) {
    plan.reasoning = reasoning_after(prompt, continues, syntax_, tokenizer_);
  }
  if (!plan.tools.empty() && !plan.must_call && !syntax_.knows_calls) {
    refuse_field("tools",
                 "cannot be left to this model's choice: its chat template shows no known syntax "
                 R"(for calls. Set "tool_choice" to "required" or to a function, or start the )"
                 "server with a --chat-template that has tools.");
  }
  for (Tool& tool : plan.tools) tool.read_types();

  std::shared_ptr<const Grammar> grammar;
  try {
    grammar = reply_grammar(plan, grammars_, compile_budget);
  } catch (const ToolSchemaError& error) {
    refuse_field("tools", fmt::format("is refused: {}", error.what()));
  } catch (const UsageError& error) {
    refuse_field(plan.content ? params.constraint_field : "tools",
                 fmt::format("is refused: {}", error.what()));
  }
  const bool shows_reasoning = params.chat && !params.splits_reasoning;
  if (grammar || plan.needs_parser() || shows_reasoning) params.text.kept_tokens = markers_;
  if (grammar) params.text.continues_prompt = true;  // The grammar has counted a first space.
  return grammar;
}

}  // namespace tokenmill
