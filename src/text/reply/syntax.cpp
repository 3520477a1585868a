#include "text/reply/syntax.h"

#include <algorithm>

namespace tokenmill {
namespace {

constexpr std::string_view kNameMember = R"({"name": ")";
constexpr std::string_view kArgumentsMember = R"(", "arguments": )";

struct TemplateSource {
  bool operator()(std::string_view part) const { return text.find(part) != std::string::npos; }

  std::string_view text;
};

ReplySyntax tagged_syntax(TemplateSource has) {
  if (has("<arg_key>")) {
    const std::string_view line = has("</arg_key><arg_value>") ? "" : "\n";
    const CallSpelling spelling = {"<tool_call>", line, "</tool_call>", line};
    return {.knows_calls = true,
            .form = CallForm::tagged_pairs,
            .spelling = spelling,
            .call_openers = {"<tool_call>"},
            .call_closers = {"</tool_call>"},
            .inner_markers = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
            .turn_ends = {"<|observation|>", "<|user|>"}};
  }
  if (has("<parameter=")) {
    return {true,
            CallForm::tagged_xml,
            {"<tool_call>\n<function=", ">\n", "</function>\n</tool_call>", "\n"},
            {"<tool_call>", ReplySyntax::kFunctionOpener},
            {"</tool_call>"}};
  }
  return {true,
          CallForm::tagged_json,
          {"<tool_call>\n{\"name\": \"", kArgumentsMember, "}\n</tool_call>", "\n"},
          {"<tool_call>"},
          {"</tool_call>"}};
}

ReplySyntax list_syntax(std::string_view start, std::string_view end) {
  ReplySyntax syntax = {true,
                        CallForm::json_list,
                        {kNameMember, kArgumentsMember, "}", ", ", start, end},
                        {start.substr(0, start.size() - 1)}};
  if (end.size() > 1) syntax.call_closers = {end.substr(1)};
  return syntax;
}

ReplySyntax mistral_syntax(TemplateSource has) {
  ReplySyntax syntax = list_syntax("[TOOL_CALLS][", "]");
  if (has("[ARGS]")) {
    syntax.form = CallForm::name_and_json;
    syntax.spelling = {"[TOOL_CALLS]", "[ARGS]"};
    syntax.inner_markers = {"[ARGS]", "[CALL_ID]"};
  }
  syntax.short_ids = true;
  return syntax;
}

ReplySyntax deepseek_syntax(TemplateSource has) {
  ReplySyntax syntax = {true,
                        CallForm::name_and_json,
                        {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>", "",
                         "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"},
                        {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>"},
                        {"<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"},
                        {"<｜tool▁sep｜>"}};
  if (has("```json")) {  // Before V3.1.
    syntax.spelling.before_name = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>";
    syntax.spelling.after_name = "\n```json\n";
    syntax.spelling.after_arguments = "\n```<｜tool▁call▁end｜>";
    syntax.spelling.separator = "\n";
    syntax.call_closers.emplace_back("```");
  }
  return syntax;
}

ReplySyntax kimi_syntax() {
  return {true,
          CallForm::name_and_json,
          {"<|tool_call_begin|>functions.", "<|tool_call_argument_begin|>", "<|tool_call_end|>", "",
           "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", true},
          {"<|tool_calls_section_begin|>", "<|tool_call_begin|>"},
          {"<|tool_call_end|>", "<|tool_calls_section_end|>"},
          {"<|tool_call_argument_begin|>"},
          {"<|im_end|>"}};
}

ReplySyntax gemma_syntax() {
  return {.knows_calls = true,
          .form = CallForm::name_and_literal,
          .spelling = {"<|tool_call>call:", "", "<tool_call|>"},
          .call_openers = {"<|tool_call>"},
          .call_closers = {"<tool_call|>"},
          .inner_markers = {ReplySyntax::kStringMarker},
          .turn_ends = {"<|tool_response>", "<turn|>"},
          .reasoning_opener = "<|channel>thought",
          .reasoning_closer = "<channel|>"};
}

/// gpt-oss's Harmony format. Here an opener starts the header of any message.
ReplySyntax harmony_syntax() {
  return {.knows_calls = true,
          .form = CallForm::channels,
          .spelling = {"<|channel|>commentary to=functions.", " <|constrain|>json<|message|>"},
          .call_openers = {"<|end|>", "<|start|>", "<|channel|>"},
          .inner_markers = {"<|constrain|>", ReplySyntax::kMessageMarker},
          .turn_ends = {"<|call|>", "<|return|>"},
          .reasoning_opener = "<|channel|>analysis<|message|>",
          .reasoning_closer = "<|end|>",
          .reasoning_gap = "<|start|>assistant"};
}

ReplySyntax call_syntax(TemplateSource has) {
  if (has("<|channel|>final<|message|>")) return harmony_syntax();
  if (has("<|tool_call>call:")) return gemma_syntax();
  if (has("<|tool_calls_section_begin|>")) return kimi_syntax();
  if (has("<｜tool▁calls▁begin｜>")) return deepseek_syntax(has);
  if (has("<tool_call>")) return tagged_syntax(has);
  if (has("[TOOL_CALLS]")) return mistral_syntax(has);
  if (has("<TOOLCALL>")) return list_syntax("<TOOLCALL>[", "]</TOOLCALL>");
  if (has("<|tool_call|>") && has("<|start_of_role|>")) return list_syntax("<|tool_call|>[", "]");
  if (has("<|tool_call_start|>") || has("<|tool_list_start|>") || has("List of tools: [")) {
    return {true,
            CallForm::python_list,
            {"", "(", ")", ", ", "<|tool_call_start|>[", "]<|tool_call_end|>"},
            {"<|tool_call_start|>"},
            {"<|tool_call_end|>"}};
  }
  if (has("<|start_header_id|>") && has("ipython")) {
    return {.knows_calls = true, .call_openers = {"<|python_tag|>"}};
  }
  return {};
}

/// What the family writes between `</think>` and its answer.
std::string_view gap_after_think(const ReplySyntax& syntax, TemplateSource has) {
  if (syntax.form == CallForm::tagged_pairs) return syntax.spelling.separator;
  if (syntax.form == CallForm::name_and_json && !has("```json")) return "";
  if (syntax.form == CallForm::python_list || has("<response>")) return "";
  return has("truncate_history_thinking") ? "\n" : "\n\n";
}

}  // namespace

ReplySyntax ReplySyntax::of_template(std::string_view source) {
  const TemplateSource has{source};
  ReplySyntax syntax = call_syntax(has);
  if (!syntax.reasoning_opener.empty()) return syntax;
  if (has("</think>")) {
    syntax.reasoning_opener = "<think>";
    syntax.reasoning_closer = "</think>";
    syntax.reasoning_gap = gap_after_think(syntax, has);
    if (syntax.form == CallForm::tagged_pairs) syntax.reasoning_lead = syntax.reasoning_gap;
    if (has("<response></response>")) syntax.answer_tags = {"<response>", "</response>"};
  } else if (has("[/THINK]")) {
    syntax.reasoning_opener = "[THINK]";
    syntax.reasoning_closer = "[/THINK]";
  }
  return syntax;
}

bool ReplySyntax::is_marker(std::string_view text) const {
  if (text.empty()) return false;
  const auto among = [&](const Markers& markers) { return std::ranges::count(markers, text) > 0; };
  return reasoning_opener.starts_with(text) || text == reasoning_closer || among(call_openers) ||
         among(call_closers) || among(inner_markers);
}

std::vector<TokenId> ReplySyntax::special_tokens(const Tokenizer& tokenizer) const {
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.is_special(token) && is_marker(tokenizer.token_bytes(token))) {
      tokens.push_back(token);
    }
  }
  return tokens;
}

}  // namespace tokenmill
