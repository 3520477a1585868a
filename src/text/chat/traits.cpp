#include "text/chat/traits.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/conversation.h"

namespace tokenmill {
namespace {

bool holds_text(const std::optional<std::string>& prompt, std::string_view text) {
  return prompt && prompt->find(text) != std::string::npos;
}

/// A conversation with a letter for each message: System, Developer, User, Assistant, an Empty
/// assistant, another rOle, a Call, a Pair of calls and a Tool's result.
struct ProbeSample {
  explicit ProbeSample(std::string_view shape) {
    for (const char letter : shape) add(letter);
  }

  Json& message(size_t index) { return request["messages"][index]; }
  Json& arguments() { return message(1)["tool_calls"][0]["function"]["arguments"]; }

  /// A new text that the prompt must have.
  std::string mark() { return marks.emplace_back(fmt::format("qzx{}x", marks.size())); }

  Json request = Json::object();
  std::vector<std::string> marks;

 private:
  static std::string id_of(int number) { return fmt::format("call_sample_{}", number); }

  void add(char letter) {
    constexpr std::string_view kLetters = "SDUOT";
    constexpr std::array kRoles = {"system", "developer", "user", "qzxrole", "tool", "assistant"};
    Json added = Json::object({{"role", kRoles[std::min(kLetters.find(letter), kLetters.size())]}});
    if (letter == 'T') added["tool_call_id"] = id_of(results_++);
    if (letter != 'C' && letter != 'P') added["content"] = letter == 'E' ? "" : mark();
    for (int left = letter == 'P' ? 2 : int{letter == 'C'}; left > 0; --left) {
      Json& call = added["tool_calls"].emplace_back();
      call["id"] = id_of(calls_++);
      // No mark, since a template for one function need not show its name.
      call["function"]["name"] = fmt::format("sample{}", calls_);
      call["function"]["arguments"] = fmt::format(R"({{"key": "{}"}})", mark());
    }
    request["messages"].push_back(std::move(added));
  }

  int calls_ = 0;
  int results_ = 0;
};

/// Each trait is tried while it is still set, with those before it already in force.
class TemplateProbe {
 public:
  TemplateProbe(std::string_view source, bool with_tools, const SampleRenderer& render)
      : render_(render), traits_{.source = source, .syntax = ReplySyntax::of_template(source)} {
    if (!with_tools) return;
    tools_ = parse_json(R"([{"type": "function", "function": {"name": "qzxtool", "description": "a",
        "parameters": {"type": "object", "required": ["key"],
                       "properties": {"key": {"type": "string", "description": "a"}}}}}])",
                        "sample");
  }

  TemplateTraits run() {
    // Nothing can be learnt of a template that does not show a plain dialogue.
    if (find_plain_form()) {
      probe_roles();
      if (!tools_.is_null()) probe_tools();
      traits_.calls = find_call_form();
      if (traits_.calls) probe_calls();
      probe_results();
      probe_reasoning();
    }
    probe_parts();
    probe_images();
    probe_switches();
    return std::move(traits_);
  }

 private:
  std::optional<std::string> prompt_of(ProbeSample sample) const {
    if (!sample.request.contains("tools")) sample.request["tools"] = tools_;
    return render_(sample.request, traits_);
  }

  /// The prompt, if it has every mark.
  std::optional<std::string> whole_prompt_of(const ProbeSample& sample) const {
    std::optional<std::string> prompt = prompt_of(sample);
    const auto shown = [&](const std::string& mark) { return holds_text(prompt, mark); };
    return std::ranges::all_of(sample.marks, shown) ? prompt : std::nullopt;
  }

  bool takes(const ProbeSample& sample) const { return whole_prompt_of(sample).has_value(); }
  bool takes(std::string_view shape) const { return takes(ProbeSample(shape)); }

  bool find_plain_form() {
    for (const bool string_content : {true, false}) {
      for (const bool null_tools : {true, false}) {
        traits_.string_content = string_content;
        traits_.null_tools = null_tools;
        if (takes("UAU")) return true;
      }
    }
    traits_.string_content = traits_.null_tools = true;
    return false;
  }

  void probe_roles() {
    traits_.system = takes("SU") && takes("SUAU");
    traits_.repeated_user = takes("UU") && takes("UAUU");
    traits_.repeated_assistant = takes("UAAU");
    traits_.empty_assistant = takes("UEU");
    traits_.assistant_first = takes("AU");
    traits_.no_user = takes("S");
    traits_.several_systems = takes("SDU");
    traits_.late_system = traits_.system && takes("SUASU") && takes("UADU");
    traits_.other_roles = takes("UOU");
  }

  void probe_tools() {
    traits_.tools = holds_text(prompt_of(ProbeSample("U")), "qzxtool");
    if (traits_.tools && !holds_text(prompt_of(ProbeSample("S")), "qzxtool"))
      traits_.no_user = false;
    const auto takes_changed = [&](const auto& change) {
      ProbeSample sample("U");
      change((sample.request["tools"] = tools_)[0]["function"]);
      return takes(sample);
    };
    traits_.undescribed_tools = takes_changed([](Json& tool) { tool.erase("description"); });
    traits_.tools_without_parameters =
        takes_changed([](Json& tool) { tool.erase("parameters"); }) &&
        takes_changed([](Json& tool) { tool["parameters"].erase("properties"); });
    traits_.any_default = takes_changed([](Json& tool) {
      Json& property = tool["parameters"]["properties"]["key"];
      property["enum"].push_back("a");
      property["default"] = nullptr;
    });
  }

  bool takes_calls() const {
    ProbeSample sample("UCT");
    sample.marks.pop_back();  // Results are tried later.
    const std::optional<std::string> prompt = whole_prompt_of(sample);
    if (!prompt || holds_text(prompt, "{'key'")) return false;
    for (const char* word : {"None", "null"}) {
      if (holds_text(prompt, word) && !holds_text(prompt_of(ProbeSample("UAU")), word))
        return false;
    }
    sample.message(1)["reasoning_content"] = "a";
    return takes(sample) && prompt_of(ProbeSample("UCTAU"));
  }

  bool find_call_form() {
    using enum TemplateTraits::NoContent;
    using enum TemplateTraits::CallIds;
    const TemplateTraits before = traits_;
    for (const bool unnamed_results : {true, false}) {
      for (const auto call_ids : {any, nine_characters, named}) {
        for (const bool object_arguments : {true, false}) {
          for (const auto no_content : {absent, null, empty}) {
            traits_.unnamed_results = unnamed_results;
            traits_.call_ids = call_ids;
            traits_.object_arguments = object_arguments;
            traits_.no_content = no_content;
            if (takes_calls()) return true;
          }
        }
      }
    }
    traits_ = before;
    return false;
  }

  void probe_calls() {
    ProbeSample sample("UCT");
    sample.marks.pop_back();
    const std::optional<std::string> usual = prompt_of(sample);
    const bool object_arguments = std::exchange(traits_.object_arguments, false);
    traits_.verbatim_arguments = prompt_of(sample) == usual;
    traits_.object_arguments = object_arguments;

    ProbeSample cut = sample;
    cut.arguments() = R"({"key": ")" + sample.marks.back();
    traits_.cut_arguments = takes(cut);

    sample.message(1)["content"] = "";
    traits_.empty_beside_calls = takes(sample);
    sample.message(1)["content"] = sample.mark();
    const std::optional<std::string> prompt = whole_prompt_of(sample);
    const std::string result = sample.message(2)["content"];
    traits_.text_beside_calls = prompt && prompt->find(sample.marks.back()) < prompt->find(result);
    sample.message(1)["reasoning_content"] = "a";
    traits_.reasoning_beside_text = takes(sample);
  }

  void probe_results() {
    traits_.results = takes("UCT");
    traits_.results_without_call = traits_.results && takes("UT") && takes("UAT");
    traits_.user_after_result = takes("UCTU");
    traits_.parallel_calls = takes("UPTT");
    traits_.system_in_tool_loop = takes("SUCT");
    traits_.assistant_first = traits_.assistant_first && takes("CTAU");

    ProbeSample other("UCT");
    other.message(1)["tool_calls"][0]["id"] = other.message(2)["tool_call_id"] = "qzxid1234";
    const std::optional<std::string> prompt = prompt_of(other);
    traits_.results_in_any_order = prompt && prompt->find("qzxid") != prompt->rfind("qzxid");
  }

  void probe_reasoning() {
    ProbeSample sample("UCT");
    sample.message(1)["reasoning_content"] = sample.mark();
    if (takes(sample)) return;
    traits_.reasoning_fields = false;
    const std::optional<std::string> prompt = whole_prompt_of(sample);
    traits_.reasoning_fields = !prompt || prints_parts(prompt);
  }

  static bool prints_parts(const std::optional<std::string>& prompt) {
    return holds_text(prompt, "'type': 't") || holds_text(prompt, "\"type\": \"t");
  }

  void probe_parts() {
    struct Place {
      const char* role;
      const char* shape;
      size_t index;
    };
    for (const auto& [role, shape, index] :
         {Place{"system", "SU", 0}, Place{"developer", "DU", 0}, Place{"user", "U", 0},
          Place{"assistant", "UAU", 1}, Place{"tool", "UCT", 2}}) {
      ProbeSample sample(shape);
      sample.marks.clear();
      Json part = Json::object({{"type", "text"}, {"text", "qzxpart"}});
      sample.message(index)["content"] = Json::array({std::move(part)});
      traits_.roles_with_parts.emplace(role);
      const std::optional<std::string> prompt = prompt_of(sample);
      if (!holds_text(prompt, "qzxpart") || prints_parts(prompt)) {
        traits_.roles_with_parts.erase(role);
      }
    }
  }

  void probe_images() {
    ProbeSample sample("UCT");
    Json& content = sample.message(2)["content"];
    content = Json::array({Json::object({{"type", "text"}, {"text", content}})});
    const std::optional<std::string> without = prompt_of(sample);
    content.push_back(Json::object({{"type", "image"}}));
    const std::optional<std::string> prompt = whole_prompt_of(sample);
    traits_.images_in_results = prompt && prompt != without && !prints_parts(prompt);
  }

  void probe_switches() {
    const auto prompt_with = [&](const char* name, const Json& value) {
      ProbeSample sample("U");
      sample.request["chat_template_kwargs"][name] = value;
      return prompt_of(sample);
    };
    if (traits_.source.find("enable_thinking") != std::string::npos) {
      traits_.thinking_switch = "enable_thinking";
    } else if (prompt_with("thinking", true) != prompt_with("thinking", false)) {
      traits_.thinking_switch = "thinking";
    }
    if (traits_.syntax.form == CallForm::channels) {
      // Its template prints any word, but the model knows three.
      traits_.refused_efforts = {"none", "minimal", "xhigh", "max"};
    } else if (traits_.source.find("reasoning_effort") != std::string::npos) {
      for (const char* effort : kReasoningEfforts) {
        if (!prompt_with("reasoning_effort", effort)) traits_.refused_efforts.emplace(effort);
      }
      // Then it fails for another reason.
      if (traits_.refused_efforts.size() == kReasoningEfforts.size())
        traits_.refused_efforts.clear();
    }
  }

  const SampleRenderer& render_;
  TemplateTraits traits_;
  Json tools_;
};

}  // namespace

bool TemplateTraits::names(std::string_view word) const {
  return source.find(fmt::format("'{}'", word)) != std::string::npos ||
         source.find(fmt::format("\"{}\"", word)) != std::string::npos;
}

TemplateTraits probe_template(std::string_view source, bool with_tools,
                              const SampleRenderer& render) {
  return TemplateProbe(source, with_tools, render).run();
}

}  // namespace tokenmill
