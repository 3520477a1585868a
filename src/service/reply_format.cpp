#include "service/reply_format.h"

#include <algorithm>

#include "base/json.h"
#include "service/api_error.h"
#include "service/request.h"
#include "text/reply/reply_grammar.h"

namespace tokenmill {
namespace {

ReplySyntax syntax_of(const ChatTemplate* chat_template) {
  if (chat_template == nullptr) return {};
  return ReplySyntax::of_template(chat_template->source_with_tools());
}

}  // namespace

ReplyFormats::ReplyFormats(const Runtime& runtime)
    : tokenizer_(runtime.tokenizer()),
      syntax_(syntax_of(runtime.chat_template())),
      markers_(syntax_.special_tokens(tokenizer_)),
      grammars_(tokenizer_, runtime.model().config().vocab_size, markers_) {}

// A template may open the reasoning for the model, or open and close it to turn it off.
Reasoning ReplyFormats::reasoning_after(std::span<const TokenId> prompt, bool continues) const {
  constexpr size_t kTokensOfEnding = 32;
  if (syntax_.reasoning_opener.empty()) return Reasoning::none;
  if (!continues) prompt = prompt.last(std::min(prompt.size(), kTokensOfEnding));
  // Only the last turn counts: a user may have typed the markers in an earlier one.
  const auto turn_start = std::find_if(prompt.rbegin(), prompt.rend(), [&](TokenId token) {
    return tokenizer_.is_special(token) && std::ranges::count(markers_, token) == 0;
  });
  std::string text = tokenizer_.decode(prompt.last(turn_start - prompt.rbegin()), false);
  if (continues) {
    const size_t opener = text.rfind(syntax_.reasoning_opener);
    const bool open = opener != std::string::npos &&
                      text.find(syntax_.reasoning_closer, opener) == std::string::npos;
    return open ? Reasoning::open : Reasoning::none;
  }
  text.erase(text.find_last_not_of(" \n") + 1);
  if (text.ends_with(syntax_.reasoning_opener)) return Reasoning::open;
  return text.ends_with(syntax_.reasoning_closer) ? Reasoning::none : Reasoning::possible;
}

std::shared_ptr<const Grammar> ReplyFormats::fit(CompletionParams& params, bool continues,
                                                 std::span<const TokenId> prompt,
                                                 CompileBudget compile_budget) {
  ReplyPlan& plan = params.reply;
  plan.syntax = syntax_;
  if (params.chat && params.splits_reasoning) plan.reasoning = reasoning_after(prompt, continues);
  if (!plan.tools.empty() && !plan.must_call && !syntax_.knows_calls) {
    refuse_field("tools",
                 "cannot be left to this model's choice: its chat template shows no known syntax "
                 R"(for calls. Set "tool_choice" to "required" or to a function, or start the )"
                 "server with a --chat-template that has tools.");
  }
  if (syntax_.form == CallForm::tagged_xml) {
    for (Tool& tool : plan.tools) {
      tool.bare = grammar::bare_parameters(parse_json(tool.parameters, "the schema"));
    }
  }

  std::shared_ptr<const Grammar> grammar;
  try {
    grammar = reply_grammar(plan, grammars_, compile_budget);
  } catch (const ToolSchemaError& error) {
    refuse_field("tools", fmt::format("is refused: {}", error.what()));
  } catch (const UsageError& error) {
    refuse_field(plan.content ? params.constraint_field : "tools",
                 fmt::format("is refused: {}", error.what()));
  }
  if (grammar || plan.needs_parser()) params.text.kept_tokens = markers_;
  if (grammar) params.text.continues_prompt = true;  // The grammar has counted a first space.
  return grammar;
}

}  // namespace tokenmill
