#include "api/responses/protocol.h"

#include <algorithm>
#include <array>

#include "api/common/constraint_fields.h"
#include "api/common/generation_fields.h"
#include "api/common/reasoning_fields.h"
#include "api/common/unsupported.h"
#include "api/json_writer.h"
#include "api/responses/input.h"
#include "api/responses/tools.h"
#include "base/json_member.h"

namespace tokenmill::responses {
namespace {

/// The fields that a response repeats, each with the JSON that stands for its absence.
constexpr auto kRepeatedFields = std::to_array<std::pair<const char*, std::string_view>>({
    {"instructions", "null"},
    {"previous_response_id", "null"},
    {"tool_choice", R"("auto")"},
    {"parallel_tool_calls", "true"},
    {"reasoning", R"({"effort":null,"summary":null})"},
    {"text", R"({"format":{"type":"text"}})"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"store", "true"},
    {"prompt_cache_key", "null"},
    {"safety_identifier", "null"},
});

/// In ASCII, as some clients split a stream at Unicode's line separators too.
std::string on_one_line(const Json& value) {
  return value.dump(-1, ' ', true);
}

std::string repeated_settings(Fields& fields) {
  std::string members;
  JsonWriter json(members);
  for (const auto& [name, absent] : kRepeatedFields) {
    const Json* value = fields.find(name);
    json.key(name).raw(value != nullptr ? on_one_line(*value) : absent);
  }
  json.flag("background", false).field("truncation", "disabled").key("tools").begin_array();
  for (Json tool : fields.array("tools")) {
    if (json_text(tool, "type") == "function") {  // A response must have these two.
      tool.emplace("parameters", nullptr);
      tool.emplace("strict", false);
    }
    json.raw(on_one_line(tool));
  }
  json.end_array();
  return members;
}

void read_include(Fields& fields, ReplyOptions& reply) {
  for (const Json& wanted : fields.array("include")) {
    if (wanted == "reasoning.encrypted_content") reply.packs_reasoning = true;
    if (wanted == "message.output_text.logprobs") {
      refuse_field("include", "asks for logprobs, which only the two completion routes give");
    }
  }
}

}  // namespace

ParsedRequest parse_request(const Json& body, ResponseStore& store, int tenant, bool takes_images) {
  Fields fields(body, "The request");
  ParsedRequest parsed{read_generation_fields(fields)};
  CompletionRequest& request = parsed.request;
  ReplyOptions& reply = parsed.reply;
  read_max_tokens(fields, {"max_output_tokens"}, 1, request);
  if (std::optional<Fields> text = fields.object("text")) {
    if (const Json* format = text->find("format")) {
      read_output_format(*format, "text.format", request.params);
    }
  }
  reply.stream = !request.params.held_whole;
  reply.store = fields.flag("store").value_or(true);
  read_include(fields, reply);

  Toolbox tools;
  add_tools(fields.array("tools"), tools);
  Transcript transcript;
  if (std::string instructions = fields.text("instructions").value_or(""); !instructions.empty()) {
    transcript.add_message("system", Content(std::move(instructions)));
  }
  InputReader reader(store, tenant, takes_images, transcript, tools);
  reply.turn.previous_id = fields.text("previous_response_id").value_or("");
  if (!reply.turn.previous_id.empty()) reader.read_history(reply.turn.previous_id);
  if (const Json* input = fields.find("input")) {
    reply.turn.input = reader.read_input(*input, reply.store);
  }
  if (transcript.empty()) refuse_field("input", "is required, and may not be empty");
  request.chat = transcript.finish(tools, fields);
  reply.shows_reasoning = read_reasoning_fields(fields, request);
  tools.offer(read_tool_choice(fields), request.params.reply, parsed.omissions);
  reply.tools = tools.names();

  reply.turn.fields = {repeated_settings(fields)};
  fields.find("user");
  refuse_or_ignore_rest(
      fields, parsed.omissions,
      {{"background", "[false]"}, {"conversation"}, {"prompt"}, {"messages", "[[]]"}});
  return parsed;
}

}  // namespace tokenmill::responses
