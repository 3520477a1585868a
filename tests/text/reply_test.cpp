#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cstdlib>

#include "base/files.h"
#include "base/json.h"
#include "base/strings.h"
#include "support/expect_error.h"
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
constexpr const char* kGlmMarks = "<tool_call> <arg_key> </think>";
constexpr const char* kGemmaMarks = "<|tool_call>call:";
constexpr const char* kHarmonyMarks = "<|channel|>final<|message|>";
constexpr const char* kDeepSeekMarks = "<｜tool▁calls▁begin｜> </think>";
constexpr const char* kOldDeepSeekMarks = "<｜tool▁calls▁begin｜> ```json </think>";
constexpr const char* kKimiMarks = "<|tool_calls_section_begin|>";
constexpr const char* kLiquidMarks = "<|tool_call_start|>";
constexpr const char* kNemotronMarks = "<TOOLCALL> </think>";
constexpr const char* kGraniteMarks =
    "<|tool_call|> <|start_of_role|> </think><response></response>";

constexpr const char* kToolSchema = R"({"type": "object", "properties": {"s": {"type": "string"},
    "n": {"type": "integer"}, "o": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "l": {"type": "array"}, "b": {"type": "boolean"},
    "m": {"anyOf": [{"$ref": "#/$defs/m"}, {"type": "null"}]}},
    "$defs": {"m": {"type": "object", "properties": {
      "v": {"type": "array", "items": {"type": "number"}}}}}})";

ReplyPlan plan_for(std::string_view source) {
  ReplyPlan plan{.syntax = ReplySyntax::of_template(source)};
  plan.tools = {{"f", kToolSchema}};
  plan.tools[0].read_types();
  if (!plan.syntax.reasoning_opener.empty()) plan.reasoning = Reasoning::possible;
  return plan;
}

/// Joins the deltas as a client would.
ReplyDelta parse_pieces(const ReplyPlan& plan, const std::vector<std::string>& pieces,
                        bool cut = false) {
  ReplyParser parser(plan);
  ReplyDelta whole;
  for (size_t i = 0; i <= pieces.size(); ++i) {
    ReplyDelta delta;
    i < pieces.size() ? parser.feed(pieces[i], delta) : parser.finish(delta, cut);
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
  std::vector<std::string> characters;
  for (const char byte : text) {
    if (!is_utf8_continuation(byte)) characters.emplace_back();
    characters.back() += byte;
  }
  EXPECT_EQ(parse_pieces(plan_for(marks), characters), expected) << text;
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

TEST(ReplyParser, GivesJsonArgumentsTheirSchemasTypes) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({ "s" : "\u00e9\n", "n":1e2 , "x": [{}, null]})", ""},
      {R"({"n": "12", "b": "true", "s": 12, "o": null})",
       R"({"n": 12, "b": true, "s": "12", "o": null})"},
      {R"({"n": "a dozen", "x": "12"})", ""},
      {R"({"l": "[1, 'a']", "m": "{\"v\": [\"1.5\"]}"})", R"({"l": [1, "a"], "m": {"v": [1.5]}})"},
      {R"({"l": "*.py", "m": {"v": 2}})", R"({"l": ["*.py"], "m": {"v": [2]}})"},
      {R"({"s": {"a": ["\""]}})", R"({"s": "{\"a\": [\"\\\"\"]}"})"},
      {"{'s': 'it's \"so\"', b: True, 'l': (None,),}",
       R"({"s": "it's \"so\"", "b": true, "l": [null]})"},
      {"{\"s\": \"\\d\n\\user\"}", R"({"s": "\\d\n\\user"})"},
      {R"({"s": "say "hi" twice", "n": "1"})", ""},
  };
  for (const auto& [written, meant] : cases) {
    expect_reply(kHermesMarks,
                 R"(<tool_call>{"name": "f", "arguments": )" + written + "}</tool_call>",
                 {"", "", {{0, "f", meant.empty() ? written : meant}}});
  }
}

TEST(ReplyParser, ReadsNearMissesAsTheyWereMeant) {
  const std::string json = R"({"name": "f", "arguments": {"n": 1}})";
  const std::string xml = "<function=f>\n<parameter=n>\n1\n</parameter>\n</function>";
  const CallDelta call = {0, "f", R"({"n": 1})"};
  for (const char* marks : {kHermesMarks, kXmlMarks, kGlmMarks}) {
    for (const std::string& text : std::vector<std::string>{
             json, json + "\n</tool_call>", "```json\n" + json + "\n```\n", "[" + json + "]",
             "<tools>\n" + json + "\n</tools>",
             "<tool_call>\n```json\n" + json + "\n```\n</tool_call>", "<tool_call>" + xml,
             R"(<tool_call><function=f>{"n": 1}</function></tool_call>)",
             R"(<tool_call>{"name": "functions.f", "parameters": {"n": 1}}})",
             R"(<tool_call>{'name': 'f', 'arguments': {'n': '1'}}</tool_call>)",
             R"(<tool_call>{"arguments": "{\"n\": \"1\"}", "name": "f"}</tool_call>)",
             R"(<tool_call>{"name": "f", "n": 1}</tool_call>)",
             R"({"type": "function", "function": {"name": "f", "arguments": "{\"n\": 1}"}})",
             "<tool_call>{\"name\": \"f\", \"arguments\": {\"n\": 1\n</tool_call>",
             R"(<tool_call>{"name": "f", "arguments": {"n": 1)"}) {
      expect_reply(marks, "Look.\n\n" + text, {"", "Look.", {call}});
    }
    expect_reply(marks, "<think>So.\n<tool_call>" + xml + "</tool_call>\n", {"So.", "", {call}});
  }
  expect_reply(kXmlMarks, "Look. " + xml + "\n</tool_call>", {"", "Look.", {call}});
  expect_reply(
      kXmlMarks,
      "<tool_call><function=f><parameter=s>\na\n<parameter=n>\n1\n</function>\n</tool_call>",
      {"", "", {{0, "f", R"({"s": "a", "n": 1})"}}});
  expect_reply(kLlamaMarks, "Look.\n```json\n" + json + "\n```", {"", "Look.", {call}});
  expect_reply(kOldMistralMarks, "[" + json + "]", {"", "", {call}});
  expect_reply(kLiquidMarks, "[f(n=1)]", {"", "", {call}});
}

TEST(ReplyParser, TakesNoCallThatTheModelOnlyTalksAbout) {
  const std::string json = R"({"name": "f", "arguments": {"n": 1}})";
  for (const std::string& text : std::vector<std::string>{
           "```json\n" + json + "\n```\nThat is how.", "Write " + json, "```python\nf()\n```",
           R"({"name": "g", "arguments": {}})", "[a link](b)\n[\n{", "<function=g>\n</function>"}) {
    expect_reply(kXmlMarks, text, {"", text});
  }
  expect_reply(kNewMistralMarks, "[THE END]", {"", "[THE END]"});
  const std::string call = "<tool_call>" + json + "</tool_call>";
  expect_reply(kHermesMarks, "<think>" + call + "</think>No.", {call, "No."});
  expect_reply(kHermesMarks, "<think>" + call + " or not", {call + " or not"});

  ReplyPlan plan = plan_for(kHermesMarks);
  EXPECT_EQ(parse_pieces(plan, {"<think>" + call}, true), ReplyDelta{call});
  plan.tools[0].strict = true;  // The grammar has not checked it.
  EXPECT_EQ(parse_pieces(plan, {json}), (ReplyDelta{"", json}));
}

TEST(ReplyParser, HoldsNoOrdinaryCodeOrJsonBack) {
  const ReplyPlan plan = plan_for(kHermesMarks);
  for (const char* text : {"```py", "```json\n{\"age\":", "[1", "{ a"}) {
    ReplyParser parser(plan);
    ReplyDelta delta;
    parser.feed(text, delta);
    EXPECT_EQ(delta.content, text);
  }
}

struct FamilyReply {
  const char* marks;
  std::string text;
  std::string reasoning;
};

/// Each has the calls f(s="é\"", n=2) and, where a turn may have two, f().
std::vector<FamilyReply> family_replies() {
  const std::string json = R"({"s": "é\"", "n": 2})";
  const std::string list =
      R"([{"name": "f", "arguments": )" + json + R"(}, {"name": "f", "arguments": {}}])";
  return {
      {kGlmMarks,
       "\n<think>Hm.</think>\n<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>é\"</arg_value>\n"
       "<arg_key>n</arg_key>\n<arg_value>2</arg_value>\n</tool_call>\n<tool_call>f\n</tool_call>",
       "Hm."},
      {"<tool_call> <arg_key></arg_key><arg_value>",
       "<tool_call>f<arg_key>s</arg_key><arg_value>é\"</arg_value><arg_key>n</arg_key>"
       "<arg_value>2</arg_value></tool_call><tool_call>f</tool_call>"},
      {kGemmaMarks,
       "<|channel>thought\nHm.\n<channel|><|tool_call>call:f{n:2,s:<|\"|>é\"<|\"|>}<tool_call|>"
       "<|tool_call>call:f{}<tool_call|>",
       "Hm."},
      {kLiquidMarks, R"(<|tool_call_start|>[f(s="é\"", n=2), f()]<|tool_call_end|>)"},
      {kHarmonyMarks,
       "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
       "to=functions.f <|constrain|>json<|message|>" +
           json,
       "Hm."},
      {kHarmonyMarks, " to=functions.f<|channel|>commentary json<|message|>" + json},
      {kDeepSeekMarks, "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>" + json +
                           "<｜tool▁call▁end｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<"
                           "｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {kOldDeepSeekMarks,
       "<think>Hm.</"
       "think>\n\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" +
           json +
           "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{}\n"
           "```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
       "Hm."},
      {kKimiMarks,
       "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>" +
           json +
           "<|tool_call_end|><|tool_call_begin|>functions.f:11<|tool_call_argument_begin|>{}"
           "<|tool_call_end|><|tool_calls_section_end|>"},
      {kNemotronMarks, "<TOOLCALL>" + list + "</TOOLCALL>"},
      {kGraniteMarks, "<|tool_call|>" + list},
  };
}

TEST(ReplyParser, ReadsTheCallsOfEachFamily) {
  for (const auto& [marks, text, reasoning] : family_replies()) {
    const ReplyDelta reply = parse_pieces(plan_for(marks), {text});
    expect_reply(marks, text, {reasoning, "", reply.calls});
    ASSERT_EQ(reply.calls.size(), marks == kHarmonyMarks ? 1 : 2) << text;
    const Json arguments = parse_json(reply.calls[0].arguments, text);
    EXPECT_EQ(arguments.size(), 2);
    EXPECT_EQ(dump_json(arguments["s"]) + dump_json(arguments["n"]), R"("é\""2)");
    for (const CallDelta& call : reply.calls) EXPECT_EQ(call.name, "f");
    if (reply.calls.size() == 2) {
      EXPECT_EQ(reply.calls[1].arguments, "{}");
    }
  }
}

TEST(ReplyParser, SortsChannelsAndDropsTheTagsOfAnAnswer) {
  const std::string next = "<|end|><|start|>assistant";
  const std::string thought = "<|channel|>analysis<|message|>Hm.";
  expect_reply(kHarmonyMarks, thought + next + "<|channel|>final<|message|>Hi <|",
               {"Hm.", "Hi <|"});
  expect_reply(kHarmonyMarks,
               thought + next + "<|channel|>commentary<|message|>Wait." + next + thought + next +
                   "<|channel|>final<|message|>Hi",
               {"Hm.\n\nHm.", "Wait.\n\nHi"});
  expect_reply(kHarmonyMarks, thought + next + "<|channel|>fin", {"Hm."});
  expect_reply(kHarmonyMarks, "today", {"", "today"});
  expect_reply(kGraniteMarks, "<think>Hm.</think><response>Hi</response>", {"Hm.", "Hi"});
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
                                              "'",
                                              "(",
                                              ")",
                                              "=",
                                              "f",
                                              "```",
                                              "json",
                                              "\"n\": ",
                                              "<arg_key>s</arg_key><arg_value>",
                                              "</arg_value>",
                                              "<|tool_call>call:f",
                                              "<|\"|>",
                                              "<|tool_call_start|>[f(",
                                              "<|end|>",
                                              "<|channel|>analysis",
                                              " to=f",
                                              "<|message|>",
                                              "<｜tool▁calls▁begin｜>",
                                              "<｜tool▁sep｜>",
                                              "｝",
                                              "日"};
  EXPECT_TRUE(rc::check([&] {
    ReplyPlan plan = plan_for(
        *rc::gen::element(kHermesMarks, kXmlMarks, kLlamaMarks, kOldMistralMarks, kNewMistralMarks,
                          kGlmMarks, kGemmaMarks, kHarmonyMarks, kOldDeepSeekMarks, kLiquidMarks));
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
  plan.tools = {{"f", schema, true}};
  plan.tools[0].read_types();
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

TEST(ReplyGrammar, AToolWithoutStrictRefusesNoOther) {
  const WordTokenizer tokenizer;
  GrammarCache cache(tokenizer, tokenizer.size());
  ReplyPlan plan = plan_for(kHermesMarks);
  plan.must_call = true;
  plan.tools.push_back({"g", R"json({"properties": {"s": {"pattern": "(a+)\\1"}}})json"});
  EXPECT_THAT(reply_grammar(plan, cache)->unenforced(), testing::ElementsAre("pattern"));
  plan.tools[1].strict = true;
  EXPECT_ERROR(reply_grammar(plan, cache), "in the tool g");
  plan.tools[1] = {"g", R"({"type": "array"})"};
  plan.tools[1].read_types();
  EXPECT_ERROR(reply_grammar(plan, cache), "in the tool g, the parameters must be an object");
}

TEST(ReplyGrammar, AllowsTheCallsOfEachFamily) {
  const WordTokenizer tokenizer;
  for (const auto& [marks, text, reasoning] : family_replies()) {
    GrammarCache cache(tokenizer, tokenizer.size());
    ReplyPlan plan = plan_for(marks);
    std::string wrong = text;
    wrong.replace(wrong.rfind('2'), 1, "2.5");
    plan.tools[0].strict = true;
    for (const bool must_call : {false, true}) {
      plan.must_call = must_call;
      EXPECT_TRUE(reply_grammar(plan, cache)->matches(text)) << text;
      EXPECT_FALSE(reply_grammar(plan, cache)->matches(wrong)) << wrong;
    }
  }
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
  const Json request = parse_json(R"({"add_generation_prompt": false,
      "chat_template_kwargs": {"bos_token": "", "eos_token": "<|end"},
      "tools": [{"type": "function", "function": {"name": "f", "description": "",
                 "parameters": {"type": "object", "properties": {}}}}],
      "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "",
        "tool_calls": [{"id": "123456789", "type": "function", "function": {"name": "f",
          "arguments": {"l": [2], "n": 2, "s": "Zürich\n\"1\""}}}]}]})",
                                  "test");
  const WordTokenizer tokenizer;
  for (const auto& file :
       std::filesystem::directory_iterator(fmt::format("{}/templates", folder))) {
    if (file.path().extension() != ".jinja") continue;
    SCOPED_TRACE(file.path());
    const std::string source = read_file(file.path(), 1 << 20);
    const auto chat_template = ChatTemplate::load("", source);
    ASSERT_TRUE(chat_template->syntax().knows_calls);
    ReplyPlan plan = plan_for(source);
    std::string text = chat_template->render(request).text;
    std::string_view start = "{\"name\"";
    if (plan.syntax.form != CallForm::bare_json) start = plan.syntax.call_openers[0];
    text.erase(0, text.rfind(plan.syntax.form == CallForm::channels ? " to=" : start));
    for (const char* end : {"<|im_end", "<|eot", "<|end", "<end", "<｜end", "<|call|>",
                            "<|tool_response", "<turn|>", "<SPECIAL_12>"}) {
      text = trimmed(text.substr(0, text.find(end)));
    }
    if (plan.syntax.form == CallForm::channels) text.insert(0, " ");
    const ReplyDelta reply = parse_pieces(plan, {text});
    ASSERT_EQ(reply.calls.size(), 1);
    EXPECT_EQ(reply.content, "");
    EXPECT_EQ(parse_json(reply.calls[0].arguments, "test"),
              request["messages"][1]["tool_calls"][0]["function"]["arguments"]);

    // The server makes the ids.
    for (const std::string id : {R"(, "id": "123456789")", "[CALL_ID]123456789"}) {
      if (text.find(id) != std::string::npos) text.erase(text.find(id), id.size());
    }
    plan.tools[0].parameters = R"({"properties": {"l": {"type": "array"}, "n": {"type": "integer"},
                                   "s": {"type": "string"}}})";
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
           {"GLM-4.6", CallForm::tagged_pairs, "<think>"},
           {"HuggingFaceTB-SmolLM3-3B", {}, "<think>"},
           {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", CallForm::name_and_json, "<think>"},
           {"google-gemma-2-2b-it"},
           {"google-gemma-4-31B-it", CallForm::name_and_literal, "<|channel>thought"},
           {"microsoft-Phi-3.5-mini-instruct"},
           {"openai-gpt-oss-120b", CallForm::channels, "<|channel|>analysis<|message|>"}}) {
    const ReplySyntax syntax = ReplySyntax::of_template(
        read_file(fmt::format("{}/templates/{}.jinja", folder, name), 1 << 20));
    EXPECT_EQ(syntax.knows_calls ? std::optional(syntax.form) : std::nullopt, form) << name;
    EXPECT_EQ(syntax.reasoning_opener, reasoning_opener) << name;
  }
}

}  // namespace
}  // namespace tokenmill
