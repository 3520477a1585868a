#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cstdlib>

#include "base/files.h"
#include "base/json.h"
#include "support/word_tokenizer.h"
#include "text/chat_template.h"
#include "text/reply/reply_grammar.h"
#include "text/reply/reply_parser.h"
#include "text/utf8.h"

namespace tokenmill {

void PrintTo(const ReplyDelta& reply, std::ostream* out) {
  *out << "reasoning '" << reply.reasoning << "', content '" << reply.content << "'";
  for (const CallDelta& call : reply.calls)
    *out << ", " << call.name << "(" << call.arguments << ")";
}

namespace {

constexpr const char* kHermesMarks = "<tool_call> </think>";
constexpr const char* kXmlMarks = "<tool_call> <parameter= </think>";
constexpr const char* kLlamaMarks = "<|start_header_id|> ipython";
constexpr const char* kOldMistralMarks = "[TOOL_CALLS]";
constexpr const char* kNewMistralMarks = "[TOOL_CALLS] [ARGS] [/THINK]";

constexpr const char* kToolSchema = R"({"type": "object", "properties": {"s": {"type": "string"},
    "n": {"type": "integer"}, "o": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "l": {"type": "array"}}})";

ReplyPlan plan_for(std::string_view source) {
  ReplyPlan plan{.syntax = ReplySyntax::of_template(source)};
  plan.tools = {{"f", kToolSchema, false, grammar::bare_parameters(parse_json(kToolSchema, ""))}};
  if (!plan.syntax.reasoning_opener.empty()) plan.reasoning = Reasoning::possible;
  return plan;
}

/// Joins the deltas as a client would.
ReplyDelta parse_pieces(const ReplyPlan& plan, const std::vector<std::string>& pieces) {
  ReplyParser parser(plan);
  ReplyDelta whole;
  for (size_t i = 0; i <= pieces.size(); ++i) {
    ReplyDelta delta;
    i < pieces.size() ? parser.feed(pieces[i], delta) : parser.finish(delta);
    EXPECT_TRUE(is_valid_utf8(delta.content) && is_valid_utf8(delta.reasoning));
    whole.reasoning += delta.reasoning;
    whole.content += delta.content;
    for (const CallDelta& call : delta.calls) {
      EXPECT_TRUE(is_valid_utf8(call.name) && is_valid_utf8(call.arguments));
      if (!call.name.empty()) whole.calls.push_back({static_cast<int>(whole.calls.size())});
      whole.calls.at(call.index).name += call.name;
      whole.calls.at(call.index).arguments += call.arguments;
    }
  }
  return whole;
}

void expect_reply(std::string_view marks, const std::string& text, const ReplyDelta& expected) {
  EXPECT_EQ(parse_pieces(plan_for(marks), {text}), expected) << text;
}

TEST(ReplyParser, SplitsReasoningFromContent) {
  expect_reply(kHermesMarks, "\n<think>\na </ b\n</think>\n\nc <think> d\n",
               {"a </ b", "c <think> d\n"});
  expect_reply(kHermesMarks, " <thin air", {"", " <thin air"});
  expect_reply(kHermesMarks, "<think>a <tool_call> </thi", {"a <tool_call> </thi"});
  expect_reply(kNewMistralMarks, "[THINK]a[/THINK]b", {"a", "b"});

  ReplyPlan plan = plan_for(kHermesMarks);
  plan.reasoning = Reasoning::open;
  plan.content = {Constraint::Kind::regex, ".*"};
  EXPECT_EQ(parse_pieces(plan, {"a</think>\n\n b<tool_call>{\"name\": \"f\"}"}),
            (ReplyDelta{"a", " b<tool_call>{\"name\": \"f\"}"}));
}

TEST(ReplyParser, ReadsCallsInJson) {
  const CallDelta first = {0, "f", R"({"s": "}</tool_call>\""})"};
  const CallDelta second = {1, "g", "{}"};
  const std::string call = R"({"name": "f", "arguments": )" + first.arguments + "}";
  expect_reply(kHermesMarks,
               "Sure. <tool_call>\n" + call + "\n</tool_call>\n<tool_call>{\"name\": \"g\"}" +
                   "</tool_call>\nDone.\n",
               {"", "Sure. Done.", {first, second}});
  expect_reply(kHermesMarks, R"(<tool_call>[{"arguments": {"n": 1}, "name": "f"}]</tool_call>)",
               {"", "", {{0, "f", R"({"n": 1})"}}});
  expect_reply(kHermesMarks, R"(<tool_call>{"name": "f", "arguments": "{\"n\": 1}"})",
               {"", "", {{0, "f", R"({"n": 1})"}}});
  expect_reply(kOldMistralMarks,
               "[TOOL_CALLS] [" + call + R"(, {"name": "g", "arguments": {}, "id": "a"}])",
               {"", "", {first, second}});
  expect_reply(kNewMistralMarks,
               "a[TOOL_CALLS]f[ARGS]" + first.arguments + "[TOOL_CALLS]g[CALL_ID]x[ARGS]{}",
               {"", "a", {first, second}});
  expect_reply(kLlamaMarks, "<|python_tag|>" + call, {"", "", {first}});
  expect_reply(kLlamaMarks, R"( {"type": "function", "name": "f", "parameters": {}})",
               {"", "", {{0, "f", "{}"}}});

  ReplyPlan single = plan_for(kNewMistralMarks);
  single.parallel_calls = false;
  EXPECT_EQ(parse_pieces(single, {"[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g[ARGS]{}"}).calls.size(), 1);
}

TEST(ReplyParser, GivesXmlParametersTheirSchemasTypes) {
  const auto arguments = [](const std::string& key, const std::string& value) {
    const std::string text = "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value +
                             "\n</parameter>\n</function>\n</tool_call>";
    const ReplyDelta reply = parse_pieces(plan_for(kXmlMarks), {text});
    EXPECT_EQ(reply.content, "");
    return dump_json(parse_json(reply.calls.at(0).arguments, "test")[key]);
  };
  EXPECT_EQ(arguments("s", "12"), R"("12")");
  EXPECT_EQ(arguments("s", "\n a\"é</p\n"), R"("\n a\"é</p\n")");
  EXPECT_EQ(arguments("s", ""), R"("")");
  EXPECT_EQ(arguments("s", "null"), R"("null")");
  EXPECT_EQ(arguments("o", "None"), "null");
  EXPECT_EQ(arguments("o", "nul"), R"("nul")");
  EXPECT_EQ(arguments("n", "12"), "12");
  EXPECT_EQ(arguments("n", "a dozen"), R"("a dozen")");
  EXPECT_EQ(arguments("l", R"(["</parameter>"])"), R"(["</parameter>"])");
  EXPECT_EQ(arguments("unknown", "True"), "true");
}

TEST(ReplyParser, LosesNothingOfWhatIsNoWholeCall) {
  for (const char* text : {"a <tool_", "a <tool_call>\n{\"name\": \"f", "<tool_call> is a tag\n",
                           "<tool_call>{\"x\": 1}</tool_call>"}) {
    expect_reply(kHermesMarks, text, {"", text});
    expect_reply(kXmlMarks, text, {"", text});
  }
  for (const char* text : {R"({"name": "Ann", "parameters": {}})", R"( {"age": 3} )",
                           R"({"name": "f"})", R"(Use {"name": "f", "parameters": {}})"}) {
    expect_reply(kLlamaMarks, text, {"", text});
  }
  expect_reply(kNewMistralMarks, "[TOOL_CALLS]f[AR", {"", "[TOOL_CALLS]f[AR"});
  expect_reply(kHermesMarks, R"(<tool_call>{"name": "f", "arguments": {"s": "a)",
               {"", "", {{0, "f", R"({"s": "a)"}}});
  expect_reply(kXmlMarks, "<tool_call><function=f><parameter=s>a\n</par",
               {"", "", {{0, "f", R"({"s": "a\n</par)"}}});
}

TEST(ReplyParser, AnyCutIntoDeltasGivesTheUnstreamedReply) {
  const std::vector<std::string> fragments = {"<think>",
                                              "</think>",
                                              "[THINK]",
                                              "[/THINK]",
                                              "<tool_call>",
                                              "</tool_call>",
                                              "[TOOL_CALLS]",
                                              "f[ARGS]",
                                              "<|python_tag|>",
                                              R"({"name": "f", "arguments": {)",
                                              R"("s": "é")",
                                              "<tool_call>\n<function=f>",
                                              "<parameter=s>",
                                              "<parameter=o>",
                                              "<parameter=n>",
                                              "</parameter>",
                                              "</function>",
                                              "{",
                                              "}",
                                              "}}",
                                              "[",
                                              "]",
                                              ",",
                                              ":",
                                              "\"",
                                              "\\",
                                              "<",
                                              "\n",
                                              " ",
                                              "null",
                                              "日"};
  EXPECT_TRUE(rc::check([&] {
    ReplyPlan plan = plan_for(*rc::gen::element(kHermesMarks, kXmlMarks, kLlamaMarks,
                                                kOldMistralMarks, kNewMistralMarks));
    plan.parallel_calls = *rc::gen::arbitrary<bool>();
    for (int round = 0; round < 10; ++round) {
      std::string text;
      for (int count = *rc::gen::inRange(0, 24); count > 0; --count) {
        text += *rc::gen::elementOf(fragments);
      }
      std::vector<std::string> pieces(1);
      const size_t stride = *rc::gen::inRange(1, 6);
      for (size_t i = 0; i < text.size(); ++i) {
        if (i % stride == 0 && !is_utf8_continuation(text[i])) pieces.emplace_back();
        pieces.back() += text[i];
      }
      RC_ASSERT(parse_pieces(plan, pieces) == parse_pieces(plan, {text}));
    }
  }));
}

TEST(ReplyGrammar, HoldsArgumentsToTheirSchemaButNotTheTextAroundThem) {
  const WordTokenizer tokenizer;
  GrammarCache cache(tokenizer, tokenizer.size());
  ReplyPlan plan = plan_for(kXmlMarks);
  const std::string schema =
      R"({"properties": {"m": {"type": "object"}, "s": {"type": ["string", "null"]}},
      "anyOf": [{"properties": {"s": {"type": "string"}}}]})";
  plan.tools = {{"f", schema, true, grammar::bare_parameters(parse_json(schema, "the schema"))}};
  const std::string twice = R"({"a":1,"a":1})";
  const auto allows = [&](const std::string& name, const std::string& value) {
    return reply_grammar(plan, cache)
        ->matches(twice + "<tool_call>\n<function=f>\n<parameter=" + name + ">\n" + value +
                  "\n</parameter>\n</function>\n</tool_call>");
  };
  EXPECT_TRUE(allows("m", R"({"a":1,"b":1})"));
  EXPECT_FALSE(allows("m", twice));
  EXPECT_TRUE(allows("s", twice));
  EXPECT_FALSE(allows("s", "None"));
}

TEST(ReplyGrammar, LeavesReasoningAndTextFreeButHoldsStrictCalls) {
  const WordTokenizer tokenizer;
  GrammarCache cache(tokenizer, tokenizer.size());
  ReplyPlan plan = plan_for(kHermesMarks);
  EXPECT_EQ(reply_grammar(plan, cache), nullptr);

  const auto call = [](const std::string& n) {
    return "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": " + n + "}}\n</tool_call>";
  };
  plan.tools[0].strict = true;
  EXPECT_TRUE(reply_grammar(plan, cache)->matches("Any <text>"));
  EXPECT_TRUE(reply_grammar(plan, cache)->matches("Text " + call("1") + "\n" + call("2")));
  EXPECT_FALSE(reply_grammar(plan, cache)->matches("Text " + call("true")));

  plan.content = {Constraint::Kind::regex, "yes"};
  plan.reasoning = Reasoning::open;
  EXPECT_TRUE(reply_grammar(plan, cache)->matches("no <</think>\n\nyes"));
  EXPECT_TRUE(reply_grammar(plan, cache)->matches("</think>\n\n" + call("1")));
  EXPECT_FALSE(reply_grammar(plan, cache)->matches("yes"));
  EXPECT_FALSE(reply_grammar(plan, cache)->matches("</think>no</think>\n\nyes"));
}

// A template shows earlier calls as its model was trained to write them.
TEST(ReplySyntax, ReadsAndAllowsTheCallsThatRealTemplatesWrite) {
  const char* folder = std::getenv("TOKENMILL_CONFORMANCE_DIR");
  if (folder == nullptr) GTEST_SKIP() << "TOKENMILL_CONFORMANCE_DIR is not set";
  const auto source_of = [&](const char* name) {
    return read_file(fmt::format("{}/templates/{}.jinja", folder, name), 1 << 20);
  };
  const Json request = parse_json(R"({"add_generation_prompt": false,
      "chat_template_kwargs": {"bos_token": "", "eos_token": "<|end"},
      "tools": [{"type": "function", "function": {"name": "f", "description": "",
                 "parameters": {"type": "object", "properties": {}}}}],
      "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "",
        "tool_calls": [{"id": "123456789", "type": "function", "function": {"name": "f",
          "arguments": {"s": "Zürich\n\"1\"", "n": 2, "l": [true]}}}]}]})",
                                  "test");
  const WordTokenizer tokenizer;
  for (const std::string name :
       {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "Qwen-Qwen2.5-7B-Instruct",
        "Qwen-Qwen3-0.6B", "Qwen3-Coder", "Qwen3.5-4B", "meta-llama-Llama-3.1-8B-Instruct",
        "meta-llama-Llama-3.2-3B-Instruct", "mistralai-Mistral-Nemo-Instruct-2407",
        "mistralai-Ministral-3-14B-Reasoning-2512"}) {
    SCOPED_TRACE(name);
    const std::string source = source_of(name.c_str());
    ReplyPlan plan = plan_for(source);
    ASSERT_TRUE(plan.syntax.knows_calls);
    std::string text = ChatTemplate::load("", source)->render(request).text;
    text.erase(0, text.rfind(name.starts_with("meta") ? "{\"name\"" : plan.syntax.call_opener));
    text.erase(text.find("<|"));
    const ReplyDelta reply = parse_pieces(plan, {text});
    ASSERT_EQ(reply.calls.size(), 1);
    EXPECT_EQ(reply.content, "");
    EXPECT_EQ(parse_json(reply.calls[0].arguments, "test"),
              request["messages"][1]["tool_calls"][0]["function"]["arguments"]);

    const std::string id = R"(, "id": "123456789")";  // The server makes the ids.
    if (text.find(id) != std::string::npos) text.erase(text.find(id), id.size());
    GrammarCache cache(tokenizer, tokenizer.size());
    plan.must_call = true;
    EXPECT_TRUE(reply_grammar(plan, cache)->matches(text)) << text;
  }
}

TEST(ReplySyntax, IsDetectedInRealTemplates) {
  const char* folder = std::getenv("TOKENMILL_CONFORMANCE_DIR");
  if (folder == nullptr) GTEST_SKIP() << "TOKENMILL_CONFORMANCE_DIR is not set";
  struct Expected {
    const char* name;
    std::optional<CallForm> form;
    std::string_view reasoning_opener;
  };
  for (const auto& [name, form, reasoning_opener] : std::vector<Expected>{
           {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", CallForm::tagged_json},
           {"Qwen-Qwen2.5-7B-Instruct", CallForm::tagged_json},
           {"Qwen-Qwen3-0.6B", CallForm::tagged_json, "<think>"},
           {"Qwen3-Coder", CallForm::tagged_xml},
           {"Qwen3.5-4B", CallForm::tagged_xml, "<think>"},
           {"meta-llama-Llama-3.1-8B-Instruct", CallForm::bare_json},
           {"meta-llama-Llama-3.2-3B-Instruct", CallForm::bare_json},
           {"mistralai-Mistral-Nemo-Instruct-2407", CallForm::json_list},
           {"mistralai-Ministral-3-14B-Reasoning-2512", CallForm::name_and_json, "[THINK]"},
           {"ibm-granite-granite-3.3-2B-Instruct", CallForm::json_list, "<think>"},
           {"GLM-4.6", {}, "<think>"},
           {"HuggingFaceTB-SmolLM3-3B", {}, "<think>"},
           {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", {}, "<think>"},
           {"google-gemma-2-2b-it"},
           {"google-gemma-4-31B-it"},
           {"microsoft-Phi-3.5-mini-instruct"},
           {"openai-gpt-oss-120b"}}) {
    const ReplySyntax syntax = ReplySyntax::of_template(
        read_file(fmt::format("{}/templates/{}.jinja", folder, name), 1 << 20));
    EXPECT_EQ(syntax.knows_calls ? std::optional(syntax.form) : std::nullopt, form) << name;
    EXPECT_EQ(syntax.reasoning_opener, reasoning_opener) << name;
  }
}

}  // namespace
}  // namespace tokenmill
