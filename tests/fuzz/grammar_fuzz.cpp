// The first byte picks a kind of constraint, and the rest is its text. A walk through a schema's
// grammar must end in JSON with no name twice in an object. Any input is also read as a model's
// reply, in every syntax.
#include <cstdint>
#include <cstdlib>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "support/word_tokenizer.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"
#include "text/grammar/tables.h"
#include "text/reply/reply_parser.h"

namespace tokenmill {
namespace {

bool is_json_with_distinct_names(const std::string& text) {
  std::vector<std::set<std::string>> objects;
  bool distinct = true;
  const auto watch = [&](int, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) objects.emplace_back();
    if (event == Json::parse_event_t::object_end) objects.pop_back();
    if (event == Json::parse_event_t::key)
      distinct &= objects.back().insert(parsed.get<std::string>()).second;
    return true;
  };
  return !Json::parse(text, watch, false).is_discarded() && distinct;
}

void walk_grammar(const Constraint& constraint) {
  static const WordTokenizer kTokenizer({"ab", "\":", "é", "\":1,\"", "\",\"a\"", "{\"a"});
  GrammarCache cache(kTokenizer, kTokenizer.size());
  const auto tables = std::make_shared<grammar::Tables>(*cache.get(constraint));
  Matcher matcher(tables);
  std::string text;
  size_t choice = std::hash<std::string>()(constraint.text);
  std::vector<uint32_t> mask;
  while (text.size() < 64 && !matcher.is_complete(matcher.place())) {
    matcher.fill_mask(matcher.place(), mask);
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < kTokenizer.size(); ++token) {
      if ((mask[token / 32] >> (token % 32) & 1) != 0) allowed.push_back(token);
    }
    if (allowed.empty()) std::abort();
    choice = choice * 6364136223846793005U + 1;
    const TokenId token = allowed[(choice >> 33) % allowed.size()];
    if (!matcher.accept(token)) std::abort();
    if (choice >> 60 == 0) tables->compact();
    text += kTokenizer.token_bytes(token);
  }
  const bool is_json = constraint.kind == Constraint::Kind::json_schema;
  if (is_json && matcher.is_complete(matcher.place()) && !is_json_with_distinct_names(text))
    std::abort();
}

void parse_reply(std::string_view text) {
  static const Tool kTool = [] {
    Tool tool = {"f", R"({"properties": {"s": {"type": ["string", "null"]},
                          "l": {"type": "array", "items": {"type": "integer"}}}})"};
    tool.read_types();
    return tool;
  }();
  for (const char* marks : {"<tool_call> </think>", "<tool_call> <parameter=", "[TOOL_CALLS]",
                            "[TOOL_CALLS] [ARGS]", "<|start_header_id|> ipython",
                            "<tool_call> <arg_key>", "<|tool_call>call:", "<|tool_call_start|>",
                            "<|tool_calls_section_begin|>", "<|channel|>final<|message|>"}) {
    ReplyPlan plan{.tools = {kTool}, .syntax = ReplySyntax::of_template(marks)};
    if (!plan.syntax.reasoning_opener.empty()) plan.reasoning = Reasoning::possible;
    ReplyParser parser(plan);
    ReplyDelta reply;
    parser.feed(text, reply);
    parser.finish(reply);
  }
}

}  // namespace
}  // namespace tokenmill

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const std::string text(reinterpret_cast<const char*>(data) + 1, size - 1);
  tokenmill::parse_reply(text);
  try {
    tokenmill::walk_grammar({static_cast<tokenmill::Constraint::Kind>(data[0] % 4), text});
  } catch (const tokenmill::UsageError&) {
    return 0;
  }
  return 0;
}
