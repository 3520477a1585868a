#include "api/ollama/protocol.h"

#include <algorithm>
#include <list>
#include <utility>

#include "api/common/constraint_fields.h"
#include "api/common/generation_fields.h"
#include "api/common/images.h"
#include "api/common/reasoning_fields.h"
#include "api/common/transcript.h"
#include "api/common/unsupported.h"
#include "api/openai/chat_tools.h"
#include "base/duration.h"
#include "base/json.h"
#include "base/strings.h"

namespace tokenmill::ollama {
namespace {

/// Go's clients send an empty string for what they leave out.
bool is_unset(const Json* value) {
  return value == nullptr || (value->is_string() && value->get_ref<const std::string&>().empty());
}

void ignore_rest(const Fields& fields, Omissions& omissions) {
  for (const std::string& name : fields.unread()) {
    omissions.ignored_fields.push_back(fields.path_of(name));
  }
}

/// The options that say how to load a model, such as num_ctx, are the server's flags here.
CompletionRequest read_options(Fields& fields, Omissions& omissions) {
  std::optional<Fields> options = fields.object("options");
  if (!options) return {};
  CompletionRequest request = read_generation_fields(*options);
  const int tokens = options->integer("num_predict", -2).value_or(0);
  if (tokens > 0) request.settings.max_tokens = tokens;
  request.unlimited_output = tokens < 0;
  // Any other window is ignored: the penalty covers the whole sequence.
  if (const Json* window = options->find_unread("repeat_last_n"); window != nullptr) {
    if (*window == 0) request.settings.repetition_penalty = 1;
    if (*window > 0) omissions.ignored_fields.emplace_back("options.repeat_last_n");
  }
  for (const UnsupportedField& sampler :
       {UnsupportedField{"typical_p", "[1]"}, {"tfs_z", "[1]"}, {"mirostat", "[0]"}}) {
    require_neutral(*options, sampler);
  }
  ignore_rest(*options, omissions);
  return request;
}

void read_format(Fields& fields, CompletionParams& params) {
  const Json* format = fields.find("format");
  if (is_unset(format)) return;
  if (*format != "json" && !format->is_object()) {
    fields.refuse("format", R"(must be "json" or a JSON schema)");
  }
  Json wrapped = {{"type", "json_object"}};
  if (format->is_object()) wrapped["schema"] = *format;
  read_output_format(wrapped, "format", params);
}

/// What both routes that generate have.
CompletionRequest read_shared_fields(Fields& fields, Omissions& omissions) {
  CompletionRequest request = read_options(fields, omissions);
  CompletionParams& params = request.params;
  params.held_whole = !fields.flag("stream").value_or(true);
  read_format(fields, params);
  const int alternatives = fields.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  if (fields.flag("logprobs").value_or(false)) params.sampling.logprobs = alternatives;
  require_neutral(fields, {"_debug_render_only", "[false]"});
  return request;
}

/// The images come before the text.
Content read_content(Fields& fields, std::string_view text_field) {
  Content content(Content::Media::images);
  int index = 0;
  for (const Json& image : fields.array("images")) {
    std::string path = fmt::format("{}[{}]", fields.path_of("images"), index++);
    if (!image.is_string()) refuse_field(path, "must be a string of base64");
    content.add_image(image_from_base64(image.get_ref<const std::string&>(), std::move(path)));
  }
  content.add_text(fields.text(text_field).value_or(""));
  return content;
}

/// Templates pair calls and results by ids, which Ollama's clients need not send.
class OpenCalls {
 public:
  void start_turn() { calls_.clear(); }

  std::string add(std::optional<std::string> id, std::string name) {
    if (calls_.size() == kMostCalls) calls_.pop_front();
    if (!id || id->empty()) id = fmt::format("call_{}", count_++);
    return calls_.emplace_back(Open{std::move(*id), std::move(name)}).id;
  }

  /// The call with that id, or else the first of that tool, or else the first.
  std::string answer(const std::string& id, const std::string& tool) {
    auto call = std::ranges::find(calls_, id, &Open::id);
    if (call == calls_.end()) call = std::ranges::find(calls_, tool, &Open::name);
    if (call == calls_.end()) call = calls_.begin();
    if (call == calls_.end()) return id;
    std::string found = std::move(call->id);
    calls_.erase(call);
    return found;
  }

 private:
  static constexpr size_t kMostCalls = 256;  ///< So that pairing them takes linear time.

  struct Open {
    std::string id;
    std::string name;
  };

  std::list<Open> calls_;
  int count_ = 0;
};

void read_calls(Fields& message, OpenCalls& open, Transcript& transcript) {
  open.start_turn();
  int index = 0;
  for (const Json& entry : message.array("tool_calls")) {
    Fields call = Fields::at(entry, fmt::format("{}[{}]", message.path_of("tool_calls"), index++));
    std::optional<Fields> function = call.object("function");
    if (!function) call.refuse("function", "is required");
    const std::string name = function->required_text("name");
    std::string arguments = "{}";
    if (const Json* given = function->find("arguments")) {
      arguments = given->is_string() ? given->get<std::string>() : dump_json(*given);
    }
    transcript.add_call(open.add(call.text("id"), name), name, std::move(arguments));
  }
}

Transcript read_messages(Fields& fields) {
  Transcript transcript;
  OpenCalls open;
  int index = 0;
  for (const Json& entry : fields.array("messages")) {
    Fields message = Fields::at(entry, fmt::format("messages[{}]", index++));
    const std::string role = lowercase(message.required_text("role"));
    Content content = read_content(message, "content");
    if (role == "tool") {
      transcript.add_result(open.answer(message.text("tool_call_id").value_or(""),
                                        message.text("tool_name").value_or("")),
                            std::move(content));
      continue;
    }
    transcript.add_message(role, std::move(content));
    if (role != "assistant") continue;
    transcript.add_reasoning(message.text("thinking").value_or(""));
    read_calls(message, open, transcript);
  }
  transcript.continue_last_answer();
  return transcript;
}

}  // namespace

std::optional<double> read_keep_alive(Fields& fields) {
  const Json* given = fields.find("keep_alive");
  if (given == nullptr) return std::nullopt;
  if (given->is_number()) return given->get<double>();
  const auto* text = given->get_ptr<const std::string*>();
  const std::optional<double> seconds = text != nullptr ? parse_duration(*text) : std::nullopt;
  if (!seconds) fields.refuse("keep_alive", R"(must be seconds, or a duration such as "10m")");
  return seconds;
}

CompletionRequest parse_chat(Fields& fields, Omissions& omissions) {
  CompletionRequest request = read_shared_fields(fields, omissions);
  const Toolbox tools = read_chat_tools(fields);
  request.chat = read_messages(fields).finish(tools, fields);
  read_reasoning_fields(fields, request);
  tools.offer({}, request.params.reply, omissions);
  ignore_rest(fields, omissions);
  return request;
}

ParsedGeneration parse_generation(Fields& fields, bool has_template, Omissions& omissions) {
  ParsedGeneration parsed{read_shared_fields(fields, omissions),
                          fields.tokens("context").value_or(std::vector<TokenId>())};
  CompletionRequest& request = parsed.request;
  require_neutral(fields, {"template", R"([""])"});
  const std::string system = fields.text("system").value_or("");
  std::string suffix = fields.text("suffix").value_or("");
  const bool has_images = !fields.array("images").empty();
  const bool is_raw = fields.flag("raw").value_or(false);
  const bool is_chat = has_template && !is_raw && suffix.empty();
  parsed.returns_context = !is_raw && suffix.empty() && !has_images;
  if (!parsed.returns_context && !parsed.context.empty()) {
    fields.refuse("context", "cannot go with 'raw', 'suffix' or 'images'");
  }
  if (is_chat) {
    Transcript transcript;
    if (!system.empty()) transcript.add_message("system", Content(system));
    transcript.add_message("user", read_content(fields, "prompt"));
    request.chat = transcript.finish({}, fields);
    read_reasoning_fields(fields, request);
  } else {
    // Editors send their system prompt with every gap, and Ollama leaves it out there.
    if (!system.empty() && !suffix.empty()) omissions.ignored_fields.emplace_back("system");
    if (has_images || (!system.empty() && suffix.empty())) {
      fields.refuse(has_images ? "images" : "system",
                    "needs a model with a chat template, and neither 'raw' nor 'suffix'");
    }
    std::string prompt = fields.required_text("prompt");
    request.prompts.push_back(suffix.empty() ? PromptInput(std::move(prompt))
                                             : InfillInput{std::move(prompt), std::move(suffix)});
  }
  ignore_rest(fields, omissions);
  return parsed;
}

EmbeddingRequest parse_embedding(Fields& fields, bool legacy, Omissions& omissions) {
  EmbeddingRequest request;
  const Json* input = fields.find(legacy ? "prompt" : "input");
  if (!is_unset(input)) {
    // A value that is no array iterates as itself.
    for (const Json& text : *input) {
      if (!text.is_string() || input->is_object() || (legacy && input->is_array())) {
        fields.refuse(legacy ? "prompt" : "input",
                      legacy ? "must be a string" : "must be a string or an array of strings");
      }
      request.inputs.emplace_back(text.get<std::string>());
    }
  }
  if (fields.flag("truncate").value_or(true)) request.options.truncate_prompt_tokens = -1;
  if (const int width = fields.integer("dimensions", 0).value_or(0); width > 0) {
    request.dimensions = width;
  }
  if (!legacy) request.normalize = true;
  ignore_rest(fields, omissions);
  return request;
}

}  // namespace tokenmill::ollama
