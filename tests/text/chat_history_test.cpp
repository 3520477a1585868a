// Conversations as clients keep them, through every public template.
#include <gmock/gmock.h>

#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "text/chat_template.h"

namespace tokenmill {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr const char* kHistoryTools = R"([
  {"type": "function", "function": {"name": "ZqList", "description": "Lists.", "parameters":
    {"type": "object", "properties": {"path": {"type": "string"}, "any": {},
     "depth": {"type": "integer", "enum": [1, 2], "default": 1}}}}},
  {"type": "function", "function": {"name": "ZqBare"}},
  {"type": "function", "function": {"name": "ZqEmpty", "description": null,
    "parameters": {"type": "object"}}}])";

/// A message for each word: S, D, U and A for the roles, with `-` for null content and `0` for
/// empty; C and a digit for each call, X for the same beside text, R beside text and reasoning; T
/// and the digit of the call that it answers. Every text has a word that starts with Zq.
Json history_of(const std::string& shape, bool with_tools) {
  Json request = parse_json(R"({"messages": [],
      "chat_template_kwargs": {"bos_token": "<s>", "eos_token": "</s>"}})",
                            "test");
  if (with_tools) request["tools"] = parse_json(kHistoryTools, "test");
  std::istringstream words(shape);
  int count = 0;
  const auto text = [&] { return fmt::format("Zq{}z<|im_end|>", count++); };
  const auto id = [](char digit) { return fmt::format("toolu_0123456789_{}", digit); };
  for (std::string word; words >> word;) {
    const std::map<char, const char*> roles = {
        {'S', "system"}, {'D', "developer"}, {'U', "user"}, {'T', "tool"}};
    Json& message = request["messages"].emplace_back();
    message["role"] = roles.contains(word[0]) ? roles.at(word[0]) : "assistant";
    message["content"] = word[0] == 'C' || word.ends_with('-') ? Json()
                         : word.ends_with('0')                 ? Json("")
                                                               : Json(text());
    if (word[0] == 'R') message["reasoning_content"] = "Hm.";
    if (word[0] == 'T' && word.size() > 1) message["tool_call_id"] = id(word[1]);
    if (word[0] == 'A') message["tool_calls"] = Json::array();
    if (std::string_view("CXR").find(word[0]) == std::string::npos) continue;
    for (const char digit : word.substr(1)) {
      Json& call = message["tool_calls"].emplace_back();
      if (digit != '?') call["id"] = id(digit);
      call["function"]["name"] = "ZqList";
      const std::map<char, std::string> odd = {
          {'7', R"({"path": "%)"}, {'8', R"(["%"])"}, {'9', R"("{\"path\": \"%\"}")"}};
      std::string arguments = odd.contains(digit) ? odd.at(digit) : R"({"path":"%"})";
      call["function"]["arguments"] = arguments.replace(arguments.find('%'), 1, text());
    }
  }
  return request;
}

std::map<std::string, std::shared_ptr<const ChatTemplate>> public_templates() {
  std::map<std::string, std::shared_ptr<const ChatTemplate>> templates;
  const char* folder = std::getenv("TOKENMILL_CONFORMANCE_DIR");
  if (folder == nullptr) return templates;
  for (const auto& file :
       std::filesystem::directory_iterator(fmt::format("{}/templates", folder))) {
    if (file.path().extension() != ".jinja") continue;
    templates[file.path().stem()] = ChatTemplate::load("", read_file(file.path(), 1 << 20));
  }
  return templates;
}

void expect_all_text_as_text(const Json& request, const Prompt& prompt) {
  const std::string sent = dump_json(request);
  for (size_t at = sent.find("Zq"); at != std::string::npos; at = sent.find("Zq", at + 1)) {
    const std::string word = sent.substr(at, sent.find_first_of("\"\\", at) - at);
    const size_t begin = prompt.text.find(word);
    const auto covers = [&](const ByteRange& range) {
      return range.begin <= begin && begin + word.size() <= range.end;
    };
    ASSERT_NE(begin, std::string::npos) << word << " is lost from " << prompt.text;
    EXPECT_TRUE(std::ranges::any_of(prompt.user_text, covers)) << word;
  }
}

TEST(ChatHistory, EveryTemplateTakesEveryHistoryAndLosesNothing) {
  const auto templates = public_templates();
  if (templates.empty()) GTEST_SKIP() << "TOKENMILL_CONFORMANCE_DIR is not set";
  for (const auto& [name, chat_template] : templates) {
    for (const char* shape :
         {"S",        "S S U",         "D D U U",     "S U A S U",     "U A D U",
          "U S",      "U A A U",       "A U",         "S A U",         "U A- U",
          "U A0 U",   "U- A U",        "U C1 T1",     "S U C1 T1",     "U C1 T1 U",
          "U C1 U",   "U C1 U T1",     "U C1 S T1",   "U C12 T1 T2",   "U C12 T2 T1 A U",
          "U C12 T2", "U C1 C2 T1 T2", "U C11 T1 T1", "U A C1 T1 A U", "U X1 T1 X2 T2",
          "U R1 T1",  "U C? T",        "U C1 T2",     "U C1 T1 T1",    "U T1",
          "T1 U",     "S T1",          "C1 T1",       "U A T1 A U",    "U C1 T1-",
          "U C7 T7",  "U C8 T8",       "U C9 T9"}) {
      for (const bool with_tools : {false, true}) {
        SCOPED_TRACE(fmt::format("{}: {}, tools: {}", name, shape, with_tools));
        const Json request = history_of(shape, with_tools);
        EXPECT_NO_THROW(expect_all_text_as_text(request, chat_template->render(request)));
      }
    }
  }
}

TEST(ChatHistory, ImagesKeepTheirOrderWhereverTheirMessagesGo) {
  const char* folder = std::getenv("TOKENMILL_CONFORMANCE_DIR");
  if (folder == nullptr) GTEST_SKIP() << "TOKENMILL_CONFORMANCE_DIR is not set";
  for (const auto& [name, placeholder] :
       {std::pair{"Qwen3.5-4B", "<|image_pad|>"}, {"google-gemma-4-31B-it", "<|image|>"}}) {
    const auto chat_template = ChatTemplate::load(
        "", read_file(fmt::format("{}/templates/{}.jinja", folder, name), 1 << 20));
    for (const char* shape : {"S U U", "U A S U", "U C12 T2 T1", "U C1 U T1", "U T1 U"}) {
      SCOPED_TRACE(fmt::format("{}: {}", name, shape));
      Json request = history_of(shape, true);
      std::vector<std::string> captions;
      for (Json& message : request["messages"]) {
        if (message["role"] != "user" && message["role"] != "tool") continue;
        const Json text = {{"type", "text"}, {"text", captions.emplace_back(message["content"])}};
        message["content"] = Json::array({text, Json::object({{"type", "image"}})});
      }
      const Prompt prompt = chat_template->render(request);
      ASSERT_EQ(prompt.images.size(), captions.size());
      size_t image = 0;
      size_t caption = 0;
      for (const int number : prompt.images) {
        image = prompt.text.find(placeholder, image + 1);
        caption = prompt.text.find(captions[number], caption);
        ASSERT_NE(image, std::string::npos) << prompt.text;
        EXPECT_LT(caption, image) << prompt.text;
      }
    }
  }
}

TEST(ChatHistory, AnAgentsNextPromptStartsWithItsLastOne) {
  const auto templates = public_templates();
  if (templates.empty()) GTEST_SKIP() << "TOKENMILL_CONFORMANCE_DIR is not set";
  // A template may open the reply with a few tokens that it leaves out of the history.
  constexpr size_t kOpening = 40;
  for (const auto& [name, chat_template] : templates) {
    // These put the tools before the user's last words.
    const bool moves_tools =
        name.starts_with("mistralai-Mistral-Nemo") || name.starts_with("Mistral-Small");
    std::string shape = "D D U U";
    std::string last = chat_template->render(history_of(shape, true)).text;
    for (const std::string turn : {"C1 T1", "C23 T3 T2", "C7 T7", "C4 T4", "X5 T5", "C6 T6"}) {
      if (moves_tools && turn[0] == 'X') continue;
      const std::string next = chat_template->render(history_of(shape += " " + turn, true)).text;
      EXPECT_THAT(next, StartsWith(last.substr(0, last.size() - kOpening)))
          << name << ": " << shape;
      last = next;
    }
    shape = "S U";
    last = chat_template->render(history_of(shape, true)).text;
    for (const std::string turn : {"A U U", "A S U", "A A U", "A0 D U"}) {
      const std::string next = chat_template->render(history_of(shape += " " + turn, true)).text;
      // DeepSeek V3 gathers all system messages at the top.
      if (moves_tools || name.starts_with("deepseek-ai-DeepSeek-V3")) continue;
      EXPECT_THAT(next, StartsWith(last.substr(0, last.size() - kOpening)))
          << name << ": " << shape;
      last = next;
    }
  }
}

/// The prompt without the marker that each text has.
std::string history_prompt(const std::string& source, const Json& request) {
  std::string text = ChatTemplate::load("", source)->render(request).text;
  for (const std::string_view part : {"Zq", "z<|im_end|>"}) {
    for (size_t at = text.find(part); at != std::string::npos; at = text.find(part)) {
      text.erase(at, part.size());
    }
  }
  return text;
}

constexpr const char* kAlternatingTemplate = R"({% for m in messages %}
    {%- if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('No.') }}{% endif %}
    {{- '[' + m.content + ']' }}{% endfor %})";

constexpr const char* kOneCallTemplate = R"({% for m in messages %}
    {%- if m.tool_calls %}{% set c = m.tool_calls[0] %}
    {%- if c.id|length != 9 %}{{ raise_exception('No.') }}{% endif %}
    {{- '(' + c.function.name }}{% for k, v in c.function.arguments.items() %} {{ k }}={{ v }}{% endfor %}{{ ')' }}
    {%- else %}[{{ m.content }}]{% endif %}{% endfor %})";

TEST(ChatHistory, ATemplateWithTwoRolesGetsTheRestAsText) {
  const auto prompt = [](const char* shape, bool with_tools = false) {
    return history_prompt(kAlternatingTemplate, history_of(shape, with_tools));
  };
  EXPECT_EQ(prompt("S D U U A A S U"), "[0\n\n1\n\n2\n\n3][4\n\n5][6\n\n7]");
  EXPECT_EQ(prompt("A U"), "[][0][1]");
  EXPECT_EQ(prompt("U C1 T1"), R"([0][{"name": "List", "parameters": {"path": "1"}}])"
                               "[<tool_response>\n2\n</tool_response>]");
  EXPECT_THAT(prompt("U", true), HasSubstr(R"({"name": "Bare"})"));
  EXPECT_TRUE(ChatTemplate::load("", kAlternatingTemplate)->syntax().knows_calls);

  Json request = history_of("U U", false);
  request["messages"][1]["role"] = "critic";
  EXPECT_THAT([&] { history_prompt(kAlternatingTemplate, request); },
              testing::ThrowsMessage<UsageError>(HasSubstr("messages[1].role")));
}

TEST(ChatHistory, EachResultFollowsItsOwnCall) {
  const auto prompt = [](const char* shape) {
    return history_prompt(kOneCallTemplate, history_of(shape, false));
  };
  EXPECT_EQ(prompt("U C12 T2 U T1"), "[0](List path=1)[5](List path=2)[3][4]");
  EXPECT_EQ(prompt("U X7 T7"), "[0][1](List path=2)[3]");
  EXPECT_EQ(prompt("U C8 T"), R"([0](List arguments=["1"])[2])");
}

TEST(ChatHistory, ArgumentsThatNoClientRewroteKeepTheirSpelling) {
  const std::string source = R"({% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}
      {%- set a = c.function.arguments %}{{ c.function.name }}{{ a if a is string else a|tojson }}
      {%- endfor %}{% endfor %})";
  Json request = history_of("U C1", false);
  EXPECT_EQ(history_prompt(source, request), R"(0List{"path": "1"})");
  request["messages"][1]["tool_calls"][0]["function"]["arguments"] = "{\n  \"n\": 1.50\n}";
  EXPECT_EQ(history_prompt(source, request), "0List{\n  \"n\": 1.50\n}");
  request["messages"][1]["tool_calls"][0]["function"]["arguments"] = R"({"s":"\u00fc"})";
  EXPECT_EQ(history_prompt(source, request), R"(0List{"s":"\u00fc"})");
}

TEST(ChatHistory, ReasoningReachesEachTemplateThatReadsIt) {
  for (const auto& [name, chat_template] : public_templates()) {
    for (const char* field : {"reasoning_content", "reasoning", "thinking"}) {
      Json request = history_of("U C1 T1", true);
      request["messages"][1][field] = "Pondering.";
      for (const char* family :
           {"Qwen3.5", "Qwen-Qwen3", "GLM", "gemma-4", "gpt-oss", "Ministral"}) {
        if (name.find(family) == std::string::npos) continue;
        EXPECT_THAT(chat_template->render(request).text, HasSubstr("Pondering.")) << name;
      }
    }
  }
}

TEST(ChatEffort, BecomesWhatTheTemplateTakes) {
  const auto prompt = [](const std::string& source, const char* effort) {
    Json request = history_of("U", false);
    request["reasoning_effort"] = effort;
    return history_prompt(source, request);
  };
  const std::string both = "{{ reasoning_effort }} {{ enable_thinking }}";
  EXPECT_EQ(prompt(both, "none"), "none False");
  EXPECT_EQ(prompt(both, "xhigh"), "xhigh True");
  EXPECT_EQ(prompt("{{ 'on' if thinking else 'off' }}", "low"), "on");
  const std::string picky =
      "{{ reasoning_effort if reasoning_effort in ['none', 'high'] else raise_exception('No.') }}";
  EXPECT_EQ(prompt(picky, "minimal"), "high");
  EXPECT_EQ(prompt(picky, "none"), "none");
  EXPECT_THAT(prompt("{{ reasoning_effort }}<|channel|>final<|message|>", "none"),
              Not(HasSubstr("none")));
}

}  // namespace
}  // namespace tokenmill
