#include "api/responses/reply_writer.h"

#include <ctime>
#include <ranges>
#include <utility>

#include "api/common/block_writer.h"
#include "api/common/packed_reasoning.h"
#include "api/responses/input.h"

namespace tokenmill::responses {
namespace {

/// How the events and members of one kind of output item are named.
struct ItemKind {
  std::string_view type;
  std::string_view id_prefix;
  std::string_view events;  ///< Before `.delta` and `.done`.
  std::string_view member;  ///< Has the whole text.
  std::string_view part;    ///< The type of its content. Empty for a call.
};

constexpr ItemKind kReasoningItem = {"reasoning", "rs", "response.reasoning_text", "text",
                                     "reasoning_text"};
constexpr ItemKind kMessageItem = {"message", "msg", "response.output_text", "text", "output_text"};
constexpr ItemKind kFunctionItem = {"function_call", "fc", "response.function_call_arguments",
                                    "arguments"};
constexpr ItemKind kCustomItem = {"custom_tool_call", "ctc", "response.custom_tool_call_input",
                                  "input"};

size_t bytes_of(const StoredResponse& turn) {
  size_t bytes = turn.fields.front().size();
  for (const std::string& item : turn.input) bytes += sizeof(std::string) + item.size();
  return bytes;
}

/// The API has few codes for a failed response.
const char* failure_code(const ApiError& error) {
  if (error.status == 429) return "rate_limit_exceeded";
  return error.status >= 500 ? "server_error" : "invalid_prompt";
}

void write_token_usage(JsonWriter& json, const TokenUsage& usage) {
  json.key("usage").begin_object().field("input_tokens", usage.prompt);
  json.key("input_tokens_details").begin_object().field("cached_tokens", usage.cached);
  json.field("cache_write_tokens", 0).end_object().field("output_tokens", usage.output);
  json.key("output_tokens_details").begin_object().field("reasoning_tokens", usage.reasoning);
  json.end_object().field("total_tokens", usage.prompt + usage.output).end_object();
}

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(Service& service, CompletionRequest request, ReplyOptions options, std::string id,
                 Call& call)
      : BlockWriter(service, std::move(request), call,
                    {options.stream, "call_", bytes_of(options.turn)}),
        store_(service.responses),
        reply_(std::move(options)),
        id_(std::move(id)) {
    reply_.turn.fields.emplace_back();
  }

  void fail(const ApiError& error, std::vector<std::string>& out) {
    if (sequence_ == 0) begin();
    if (open_block()) close(*open_block(), false);
    set_status("failed", &error);
    emit_response("response.failed");
    flush(out);
  }

 private:
  void begin() override {
    set_status("in_progress");
    emit_response("response.created");
    emit_response("response.in_progress");
  }

  void open(const Block& block) override {
    kind_ = block.kind == Block::Kind::reasoning ? &kReasoningItem : &kMessageItem;
    if (block.kind == Block::Kind::call) {
      tool_ = find_called_tool(reply_.tools, block.tool);
      kind_ = tool_.custom ? &kCustomItem : &kFunctionItem;
    }
    item_id_ = item_id(kind_->id_prefix, id_, reply_.turn.output.size());
    emit_item("response.output_item.added", item(block, "", "in_progress"));
    if (has_part()) emit_part("response.content_part.added", "");
  }

  void extend(const Block& /*block*/, std::string_view piece) override {
    // A custom tool's text is known only at its end. Empty deltas show that work goes on.
    if (!is_hidden()) emit_text(".delta", "delta", kind_ == &kCustomItem ? "" : piece);
  }

  void close(const Block& block, bool whole) override {
    const std::string text = kind_ == &kCustomItem ? custom_tool_input(block.text) : block.text;
    if (kind_ == &kCustomItem) emit_text(".delta", "delta", text);
    if (!is_hidden()) emit_text(".done", kind_->member, text);
    if (has_part()) emit_part("response.content_part.done", text);
    std::string closed = item(block, text, whole ? "completed" : "incomplete");
    emit_item("response.output_item.done", closed);
    reply_.turn.output.push_back(std::move(closed));
  }

  std::string finish(const Delta& last) override {
    const std::string_view status = last.finish == FinishReason::stop ? "completed" : "incomplete";
    set_status(status);
    emit_response(fmt::format("response.{}", status));
    std::string whole = reply_.stream ? "" : response_object(reply_.turn);
    if (reply_.store) store_.add(call().tenant, id_, std::move(reply_.turn));
    return whole;
  }

  bool is_hidden() const { return kind_ == &kReasoningItem && !reply_.shows_reasoning; }
  bool has_part() const { return !kind_->part.empty() && !is_hidden(); }

  /// Writes the turn's last field, which has all that is not the request's.
  void set_status(std::string_view status, const ApiError* error = nullptr) {
    JsonWriter json(reply_.turn.fields.back() = "");
    json.field("id", id_).field("object", "response").field("created_at", created_);
    json.field("status", status);
    json.field("model", prepared() ? prepared()->model_name : reply_.model);
    if (status == "completed") json.field("completed_at", std::time(nullptr));
    if (error != nullptr) {
      json.key("error").begin_object().field("code", failure_code(*error));
      json.field("message", error->what()).end_object();
    } else {
      json.key("error").null();
    }
    json.key("incomplete_details");
    json.raw(status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null");
    const SamplingParams sampling = prepared() ? prepared()->params.sampling : SamplingParams();
    json.key("temperature").raw(fmt::format("{}", sampling.temperature));
    json.key("top_p").raw(fmt::format("{}", sampling.top_p));
    if (status != "in_progress") write_token_usage(json, usage());
  }

  void write_part(JsonWriter& json, std::string_view text) const {
    json.begin_object().field("type", kind_->part).field("text", text);
    if (kind_ == &kMessageItem) json.key("annotations").raw("[]").key("logprobs").raw("[]");
    json.end_object();
  }

  std::string item(const Block& block, std::string_view text, std::string_view status) const {
    const bool ended = status != "in_progress";
    return json_object([&](JsonWriter& json) {
      json.field("id", item_id_).field("type", kind_->type).field("status", status);
      if (block.kind == Block::Kind::call) {
        json.field("call_id", block.call_id).field("name", tool_.name);
        if (!tool_.space.empty()) json.field("namespace", tool_.space);
        json.field(kind_->member, text);
        return;
      }
      if (kind_ == &kMessageItem) {
        json.field("role", "assistant");
      } else {
        json.key("summary").raw("[]");
        if (ended && reply_.packs_reasoning) json.field("encrypted_content", pack_reasoning(text));
      }
      json.key("content").begin_array();
      if (ended && has_part()) write_part(json, text);
      json.end_array();
    });
  }

  template <typename Write>
  void emit_numbered(std::string_view type, const Write& write) {
    emit(type, [&](JsonWriter& json) { write(json.field("sequence_number", sequence_++)); });
  }

  void emit_response(std::string_view type) {
    emit_numbered(
        type, [&](JsonWriter& json) { json.key("response").raw(response_object(reply_.turn)); });
  }

  void emit_item(std::string_view type, std::string_view item) {
    emit_numbered(type, [&](JsonWriter& json) {
      json.field("output_index", reply_.turn.output.size()).key("item").raw(item);
    });
  }

  void write_place(JsonWriter& json) const {
    json.field("item_id", item_id_).field("output_index", reply_.turn.output.size());
    if (has_part()) json.field("content_index", 0);
  }

  void emit_part(std::string_view type, std::string_view text) {
    emit_numbered(type, [&](JsonWriter& json) {
      write_place(json);
      write_part(json.key("part"), text);
    });
  }

  void emit_text(std::string_view stage, std::string_view member, std::string_view text) {
    emit_numbered(fmt::format("{}{}", kind_->events, stage), [&](JsonWriter& json) {
      write_place(json);
      json.field(member, text);
      if (kind_ == &kMessageItem) json.key("logprobs").raw("[]");
      if (kind_ == &kFunctionItem && stage == ".done") json.field("name", tool_.name);
    });
  }

  ResponseStore& store_;
  ReplyOptions reply_;
  const std::string id_;
  const std::time_t created_ = std::time(nullptr);
  int64_t sequence_ = 0;

  // Of the open item.
  const ItemKind* kind_ = nullptr;
  std::string item_id_;
  ToolName tool_;
};

}  // namespace

ApiReply start_response(Service& service, CompletionRequest request, ReplyOptions options,
                        std::string id, Call& call) {
  ApiReply reply{.streamed = options.stream};
  auto writer = std::make_unique<ResponseWriter>(service, std::move(request), std::move(options),
                                                 std::move(id), call);
  reply.write_failure = std::bind_front(&ResponseWriter::fail, writer.get());
  reply.parts = std::move(writer);
  return reply;
}

std::string response_object(const StoredResponse& turn) {
  return json_object([&](JsonWriter& json) {
    for (const auto& members : std::views::reverse(turn.fields)) json.raw(members);
    json.key("output").raw_array(turn.output);
  });
}

}  // namespace tokenmill::responses
