#include "api/anthropic/protocol.h"

#include "api/anthropic/messages.h"
#include "api/common/constraint_fields.h"
#include "api/common/generation_fields.h"
#include "api/common/reasoning_fields.h"
#include "api/common/unsupported.h"
#include "base/json_member.h"

namespace tokenmill::anthropic {
namespace {

/// Tools of any other type have no schema: Anthropic runs them, or its models know them by heart.
Toolbox read_tools(Fields& fields) {
  Toolbox tools;
  for (const Json& tool : fields.array("tools")) {
    const std::string_view type = json_text(tool, "type");
    const Json& schema = json_member(tool, "input_schema");
    if (schema.is_null() && !type.empty() && type != "custom" && type != "function") {
      tools.leave_out(type);
    } else {
      tools.add_function({std::string(json_text(tool, "name"))}, json_text(tool, "description"),
                         schema, json_member(tool, "strict") == true);
    }
  }
  return tools;
}

ToolChoice read_tool_choice(Fields& fields) {
  std::optional<Fields> given = fields.object("tool_choice");
  if (!given) return {};
  const std::string type = given->required_text("type");
  if (type == "tool") return ToolChoice::one(given->required_text("name"));
  if (type == "none") return {ToolChoice::Mode::none};
  if (type != "auto" && type != "any") {
    given->refuse("type", R"(must be "auto", "any", "tool" or "none")");
  }
  return {.mode = type == "any" ? ToolChoice::Mode::required : ToolChoice::Mode::automatic,
          .parallel = given->flag("disable_parallel_tool_use") != true};
}

void read_output_config(Fields& fields, CompletionRequest& request) {
  if (std::optional<Fields> config = fields.object("output_config")) {
    read_reasoning_effort(*config, "effort", *request.chat);
    if (const Json* format = config->find("format")) {
      read_output_format(*format, "output_config.format", request.params);
    }
  }
  if (const Json* format = fields.find("output_format")) {
    read_output_format(*format, "output_format", request.params);
  }
}

/// No thread is kept. On this error clients send the whole conversation, as a new thread.
void refuse_continued_thread(Fields& fields) {
  std::optional<Fields> thread = fields.object("thread");
  if (!thread || thread->text("type") == "create") return;
  throw ApiError(404, "This server keeps no threads. Send the whole conversation.",
                 {.param = "thread", .code = "thread_not_found"});
}

}  // namespace

ParsedRequest parse_request(const Json& body, bool takes_images) {
  Fields fields(body, "The request");
  refuse_continued_thread(fields);
  ParsedRequest parsed{read_generation_fields(fields, "stop_sequences")};
  CompletionRequest& request = parsed.request;
  read_max_tokens(fields, {"max_tokens"}, 0, request);
  const Toolbox tools = read_tools(fields);
  request.chat = read_transcript(fields, takes_images).finish(tools, fields);
  read_output_config(fields, request);
  parsed.reply = {!request.params.held_whole, read_reasoning_fields(fields, request),
                  request.settings.max_tokens};
  tools.offer(read_tool_choice(fields), request.params.reply, parsed.omissions);
  for (const char* name : {"metadata", "cache_control"}) fields.find(name);
  refuse_or_ignore_rest(fields, parsed.omissions, {{"compaction"}});
  return parsed;
}

}  // namespace tokenmill::anthropic
