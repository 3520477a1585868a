#include "text/reply/syntax.h"

#include <algorithm>
#include <array>

namespace tokenmill {

ReplySyntax ReplySyntax::of_template(std::string_view source) {
  const auto has = [&](std::string_view text) { return source.find(text) != std::string::npos; };
  ReplySyntax syntax;
  if (has("<tool_call>") && !has("<arg_key>")) {
    const CallForm form = has("<parameter=") ? CallForm::tagged_xml : CallForm::tagged_json;
    syntax = {true, form, "<tool_call>", "</tool_call>"};
  } else if (has("[TOOL_CALLS]")) {
    const CallForm form = has(kArgumentsMarker) ? CallForm::name_and_json : CallForm::json_list;
    syntax = {.knows_calls = true, .form = form, .call_opener = "[TOOL_CALLS]", .short_ids = true};
  } else if (has("<|tool_call|>") && has("<|start_of_role|>")) {
    syntax = {true, CallForm::json_list, "<|tool_call|>"};
  } else if (has("<|start_header_id|>") && has("ipython")) {
    syntax = {true, CallForm::bare_json, "<|python_tag|>"};
  }

  if (has("</think>")) {
    syntax.reasoning_opener = "<think>";
    syntax.reasoning_closer = "</think>";
    syntax.reasoning_gap = "\n\n";
  } else if (has("[/THINK]")) {
    syntax.reasoning_opener = "[THINK]";
    syntax.reasoning_closer = "[/THINK]";
  }
  return syntax;
}

std::vector<TokenId> ReplySyntax::special_tokens(const Tokenizer& tokenizer) const {
  const bool named = form == CallForm::name_and_json;
  const auto markers =
      std::to_array<std::string_view>({call_opener, call_closer, reasoning_opener, reasoning_closer,
                                       named ? kArgumentsMarker : "", named ? "[CALL_ID]" : ""});
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (!tokenizer.is_special(token)) continue;
    const std::string_view text = tokenizer.token_bytes(token);
    if (!text.empty() && std::ranges::count(markers, text) > 0) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace tokenmill
