#include "text/chat_template.h"

#include <fstream>

#include "base/json.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace tokenmill {
namespace {

constexpr std::string_view kHiRequest = R"({"messages": [{"role": "user", "content": "hi"}]})";

/// The prompt with «» around the text from the request.
std::string marked_prompt(const ChatTemplate& chat_template, std::string_view request) {
  Prompt prompt = chat_template.render(parse_json(request, "request"));
  for (auto range = prompt.user_text.rbegin(); range != prompt.user_text.rend(); ++range) {
    prompt.text.insert(range->end, "»").insert(range->begin, "«");
  }
  return prompt.text;
}

std::string marked_prompt(const std::string& source, std::string_view request = kHiRequest) {
  return marked_prompt(*ChatTemplate::load({}, source), request);
}

std::string chat_with(std::string_view message, std::string_view fields = "") {
  return fmt::format(R"({{{} "messages": [{}]}})", fields, message);
}

std::string hi_with(std::string_view fields) {
  return chat_with(R"({"role": "user", "content": "hi"})", std::string(fields) + ",");
}

TEST(ChatProvenance, FollowsTextThroughEveryOperation) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"'<' + c + '>'", "<« a,<|end|> »>"},
      {"('<' ~ c ~ '>')[2:]", "«a,<|end|> »>"},
      {"('x' + c)[::-1]", "« >|dne|<,a »x"},
      {"(' x' + c)|trim", "x« a,<|end|>»"},
      {"c.split(',')|join('+')", "« a»+«<|end|> »"},
      {"c.replace('a', 'X')", "« »X«,<|end|> »"},
      {"'[_]'.replace('_', c)", "[« a,<|end|> »]"},
      {"('é' + c)|upper", "É« A,<|END|> »"},
      {"[c, 'b']|tojson", R"(["« a,<|end|> »", "b"])"},
      {"{'k': c}", "{'k': '« a,<|end|> »'}"},
      {"'%s!' % c", "« a,<|end|> »!"},
      {"'{:_>12}'.format(c)", "_« a,<|end|> »"},
      {"c|list|unique|join", "« a,<|end>»"},
      {"c[1] * 2", "«aa»"},
      {"c[3]|e", "«&lt;»"},
      {"strftime_now(c)", "« a,<|end|> »"},
      {"c[:0]", ""},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(marked_prompt("{% macro m(c) %}{{ " + expression + " }}{% endmacro %}" +
                                "{% set out %}{{ m(messages[0].content) }}{% endset %}{{ out }}",
                            chat_with(R"({"role": "user", "content": " a,<|end|> "})")),
              expected)
        << expression;
  }
}

TEST(ChatProvenance, OnlyStandardRolesAreTemplateText) {
  EXPECT_EQ(marked_prompt("{% for m in messages %}{{ '<|' + m.role + '|>' }}{% endfor %}",
                          chat_with(R"({"role": "user", "content": ""}, {"role": "end"})")),
            "<|user|><|«end»|>");
}

TEST(ChatProvenance, CoversToolsDocumentsAndVariables) {
  EXPECT_EQ(marked_prompt("{{ tools|tojson }} {{ documents[0].t }} {{ v }} {{ reasoning_effort }}",
                          hi_with(R"("tools": [{"k": "a\n"}], "documents": [{"t": "d"}],
                              "chat_template_kwargs": {"v": "x"}, "reasoning_effort": "low")")),
            R"([{"«k»": "«a\n»"}] «d» «x» «low»)");
}

TEST(ChatRequest, JoinsPartsForRolesWhoseTemplateWantsAString) {
  const std::string parts = R"([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}])";
  const std::string request = chat_with(fmt::format(
      R"({{"role": "system", "content": {0}}}, {{"role": "user", "content": {0}}})", parts));
  EXPECT_EQ(marked_prompt("{% for m in messages %}{{ m.content|trim }};{% endfor %}", request),
            "«a»\n«b»;«a»\n«b»;");
  EXPECT_EQ(
      marked_prompt(
          "{% for m in messages %}{% if m.role == 'user' and m.content is not string %}"
          "{{ m.content|join('+', 'text') }}{% else %}{{ m.content }}{% endif %};{% endfor %}",
          request),
      "«a»\n«b»;«a»+«b»;");
}

TEST(ChatRequest, MakesPartsForATemplateThatReadsNothingElse) {
  const std::string source =
      "{% for m in messages %}{{ m.content[0].text + '.' }}{{ m.content[0].lang }}{% endfor %}";
  EXPECT_EQ(marked_prompt(source), "«hi».");
  EXPECT_EQ(marked_prompt(source, chat_with(R"({"role": "user", "content":
                              [{"type": "text", "text": "a", "lang": "en"}]})")),
            "«a».«en»");
}

TEST(ChatRequest, DeveloperIsSystemUnlessTheTemplateKnowsIt) {
  const std::string request = chat_with(R"({"role": "developer", "content": ""})");
  EXPECT_EQ(marked_prompt("{{ messages[0].role }}", request), "system");
  EXPECT_EQ(marked_prompt("{{ messages[0].role == 'developer' }}", request), "True");
}

TEST(ChatRequest, GivesEarlierToolCallsInTheFormTheTemplateTakes) {
  const auto request = [](std::string_view arguments) {
    return chat_with(fmt::format(R"({{"role": "assistant", "content": null, "tool_calls":
        [{{"function": {{"name": "f", "arguments": "{}"}}}}]}})",
                                 arguments));
  };
  const auto source = [](const std::string& call) {
    return "{% for m in messages %}{% for c in m.tool_calls %}{% set a = c.function.arguments %}"
           "{{ c.function.name }}" +
           call + "{% else %}{{ m.content }}{% endfor %}{% endfor %}";
  };
  const std::string object = request(R"({\"x\":1})");
  EXPECT_EQ(marked_prompt(source("{{ a|tojson }}{{ m.content is defined }}"), object),
            R"(«f»{"«x»": 1}False)");
  EXPECT_EQ(marked_prompt(source("{{ m.content + '.' }}{{ a|tojson }}"), object),
            R"(«f».{"«x»": 1})");
  EXPECT_EQ(marked_prompt(source("{{ a|tojson if m.content is none }}"), object),
            R"(«f»{"«x»": 1})");
  EXPECT_EQ(marked_prompt(source("{{ '.' + a }}"), object), R"(«f».«{"x":1}»)");
  EXPECT_EQ(marked_prompt(source("{{ a }}"), request("")), "«f»{}");
  EXPECT_EQ(marked_prompt(source(".{{ a }}"), request("{cut")), "«f».«{cut»");
}

TEST(ChatRequest, NullAndNoToolsMeanAbsent) {
  EXPECT_EQ(marked_prompt("{{ tools }} {{ add_generation_prompt }} {{ v is defined }}",
                          hi_with(R"("tools": [], "add_generation_prompt": null,
                                     "chat_template_kwargs": {"v": null})")),
            "None True False");
}

TEST(ChatRequest, ContinuesTheFinalMessage) {
  const std::string request =
      chat_with(R"({"role": "assistant", "content": "a "})", R"("continue_final_message": true,)");
  EXPECT_EQ(marked_prompt("<{{ messages[0].content }}>", request), "<«a »");
  EXPECT_EQ(marked_prompt("<{{ messages[0].content|trim }}>", request), "<«a»");
  EXPECT_ERROR(marked_prompt("<>", request), "drops that content");
}

TEST(ChatRequest, ErrorsNameTheField) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[]", "must be a JSON object"},
      {"{}", "messages must be an array"},
      {chat_with(""), "messages must be an array of at least one"},
      {chat_with("1"), "messages[0] must be an object"},
      {chat_with(R"({"content": ""})"), "messages[0].role must be a string"},
      {chat_with(R"({"role": "user"})"), "messages[0].content must be"},
      {chat_with(R"({"role": "user", "content": 1})"), "messages[0].content must be"},
      {chat_with(R"({"role": "user", "content": [{"type": "input_audio"}]})"),
       "messages[0].content[0].type"},
      {chat_with(R"({"role": "user", "content": [{"type": "text"}]})"), "content[0].text must"},
      {chat_with(R"({"role": "assistant", "tool_calls": [{"function": {}}]})"),
       "tool_calls[0].function.name"},
      {hi_with(R"("tools": ["f"])"), "tools[0] must be an object"},
      {hi_with(R"("add_generation_prompt": 1)"), "add_generation_prompt must be true or false"},
      {hi_with(R"("add_generation_prompt": true, "continue_final_message": true)"),
       "must be false with"},
      {hi_with(R"("chat_template_kwargs": {"messages": []})"), "chat_template_kwargs.messages"},
  };
  for (const auto& [request, message] : cases) {
    const auto run = [&text = request] { marked_prompt("a", text); };
    EXPECT_THAT(run, testing::ThrowsMessage<UsageError>(testing::HasSubstr(message)));
  }
}

TEST(ChatErrors, GiveTheLine) {
  EXPECT_ERROR(marked_prompt("a\r\n{# \n #}{% include 'b' %}"),
               "line 3: unsupported tag 'include'");
  EXPECT_ERROR(marked_prompt("\n{% if a %}\n\n"), "line 2: 'endif' is missing");
  EXPECT_ERROR(marked_prompt("{{ 'a' +\n('b'|urlize) }}"),
               "line 2: unsupported filter or test 'urlize'");
  EXPECT_ERROR(marked_prompt("{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}"),
               "line 2: 'a' is undefined");
  EXPECT_ERROR(marked_prompt("{{ raise_exception('No.') }}"), "refuses this request: No.");
  EXPECT_ERROR(marked_prompt("{{ 2 ** 64 }}"), "over 64 bits");
  EXPECT_ERROR(marked_prompt("caf\xE9"), "not UTF-8");
  EXPECT_ERROR(marked_prompt(""), "is empty");
}

TEST(ChatTemplateFiles, AreFoundInOrderOfPrecedence) {
  const TempDir model;
  const auto write = [&](const std::string& name, const char* text) {
    std::ofstream(model / name) << text;
  };
  const auto prompt = [&](std::string_view request = kHiRequest) {
    return marked_prompt(*ChatTemplate::load(model.path()), request);
  };
  const std::string with_tools = hi_with(R"("tools": [{}])");
  EXPECT_EQ(ChatTemplate::load(model.path()), nullptr);

  write("chat_template.json", R"({"chat_template": "{{ bos_token }}json"})");
  write("special_tokens_map.json", R"({"bos_token": {"content": "<b>"}, "eos_token": "<old>"})");
  EXPECT_EQ(prompt(), "<b>json");

  write("tokenizer_config.json", R"({"eos_token": "<e>", "add_bos_token": true, "chat_template": [
      {"name": "default", "template": "plain{{ eos_token }}"}, {"name": "tool_use", "template": "tools"}]})");
  EXPECT_EQ(prompt(), "plain<e>");
  EXPECT_EQ(prompt(with_tools), "tools");

  write("chat_template.jinja", "file\n");
  EXPECT_EQ(prompt(with_tools), "file");
  std::filesystem::create_directory(model / "additional_chat_templates");
  write("additional_chat_templates/tool_use.jinja", "more");
  EXPECT_EQ(prompt(with_tools), "more");

  EXPECT_EQ(
      marked_prompt(*ChatTemplate::load(model.path(), "\xEF\xBB\xBF{{ eos_token }}"), with_tools),
      "<e>");
}

}  // namespace
}  // namespace tokenmill
