#include "api/anthropic/reply_writer.h"

#include <utility>

#include "api/common/block_writer.h"
#include "api/common/packed_reasoning.h"
#include "base/json.h"
#include "base/strings.h"

namespace tokenmill::anthropic {
namespace {

/// A call's input must be an object, or clients fail on the whole message.
std::string input_object(const std::string& arguments) {
  if (trimmed(arguments).empty()) return "{}";
  if (trimmed(arguments).starts_with('{') && Json::accept(arguments)) return arguments;
  return json_object([&](JsonWriter& json) { json.field("INVALID_JSON", arguments); });
}

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(Service& service, CompletionRequest request, const ReplyOptions& options,
                std::string id, Call& call)
      : BlockWriter(service, std::move(request), call, {options.stream, "toolu_"}),
        reply_(options),
        id_(std::move(id)) {}

 private:
  void begin() override {
    emit("message_start", [&](JsonWriter& json) { json.key("message").raw(message(nullptr)); });
  }

  void open(const Block& block) override {
    emit("content_block_start", [&](JsonWriter& json) {
      json.field("index", content_.size()).key("content_block").raw(content_block(block, "{}", ""));
    });
  }

  void extend(const Block& block, std::string_view piece) override {
    if (block.kind == Block::Kind::text) {
      emit_delta("text_delta", "text", piece);
    } else if (block.kind == Block::Kind::call) {
      // The input is sent once it is known to be JSON. Empty deltas show that work goes on.
      emit_delta("input_json_delta", "partial_json", "");
    } else if (reply_.shows_thinking) {
      emit_delta("thinking_delta", "thinking", piece);
    }
  }

  void close(const Block& block, bool /*whole*/) override {
    std::string input;
    std::string signature;
    if (block.kind == Block::Kind::call) {
      input = input_object(block.text);
      emit_delta("input_json_delta", "partial_json", input);
    } else if (block.kind == Block::Kind::reasoning) {
      signature = pack_reasoning(block.text);
      emit_delta("signature_delta", "signature", signature);
    }
    emit("content_block_stop", [&](JsonWriter& json) { json.field("index", content_.size()); });
    content_.push_back(content_block(block, input, signature));
  }

  std::string finish(const Delta& last) override {
    emit("message_delta", [&](JsonWriter& json) {
      write_stop(json.key("delta").begin_object(), &last);
      write_usage(json.end_object());
    });
    emit("message_stop", [](JsonWriter& /*json*/) {});
    return message(&last);
  }

  void emit_delta(std::string_view type, std::string_view member, std::string_view text) {
    emit("content_block_delta", [&](JsonWriter& json) {
      json.field("index", content_.size()).key("delta").begin_object();
      json.field("type", type).field(member, text).end_object();
    });
  }

  std::string content_block(const Block& block, std::string input,
                            std::string_view signature) const {
    return json_object([&](JsonWriter& json) {
      if (block.kind == Block::Kind::text) {
        json.field("type", "text").field("text", block.text);
      } else if (block.kind == Block::Kind::reasoning) {
        json.field("type", "thinking").field("thinking", reply_.shows_thinking ? block.text : "");
        json.field("signature", signature);
      } else {
        // In JSON a line break is only a blank, and a reply stays on one line.
        std::erase_if(input, [](char byte) { return byte == '\n' || byte == '\r'; });
        json.field("type", "tool_use").field("id", block.call_id).field("name", block.tool);
        json.key("input").raw(trimmed(input));
      }
    });
  }

  const char* stop_reason(const Delta& last) const {
    if (last.finish == FinishReason::length) {
      const bool full =
          usage().prompt + usage().output >= prepared()->model->runtime().engine().max_model_len();
      return full && usage().output != reply_.max_tokens ? "model_context_window_exceeded"
                                                         : "max_tokens";
    }
    if (last.made_calls) return "tool_use";
    return std::holds_alternative<std::string>(last.stop_reason) ? "stop_sequence" : "end_turn";
  }

  /// `last` is null while the message goes on.
  void write_stop(JsonWriter& json, const Delta* last) const {
    const std::string_view reason = last != nullptr ? stop_reason(*last) : "";
    json.key("stop_reason").text_or_null(reason).key("stop_sequence");
    json.text_or_null(reason == "stop_sequence" ? std::get<std::string>(last->stop_reason) : "");
  }

  void write_usage(JsonWriter& json) const {
    json.key("usage").begin_object().field("input_tokens", usage().prompt - usage().cached);
    json.field("cache_creation_input_tokens", 0).field("cache_read_input_tokens", usage().cached);
    json.field("output_tokens", usage().output).key("output_tokens_details").begin_object();
    json.field("thinking_tokens", usage().reasoning).end_object().end_object();
  }

  std::string message(const Delta* last) const {
    return json_object([&](JsonWriter& json) {
      json.field("id", id_).field("type", "message").field("role", "assistant");
      json.field("model", prepared()->model_name).key("content").raw_array(content_);
      write_stop(json, last);
      write_usage(json);
    });
  }

  const ReplyOptions reply_;
  const std::string id_;
  std::vector<std::string> content_;  ///< The blocks that have ended.
};

const char* error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

ApiReply start_message(Service& service, CompletionRequest request, const ReplyOptions& options,
                       std::string id, Call& call) {
  return {
      std::make_unique<MessageWriter>(service, std::move(request), options, std::move(id), call),
      options.stream};
}

std::string write_error(const ApiError& error) {
  // Clients look for these words, and then shorten the conversation.
  const char* opening =
      error.details.code == "context_length_exceeded" ? "prompt is too long: " : "";
  return json_object([&](JsonWriter& json) {
    json.field("type", "error").key("error").begin_object().field("type", error_type(error.status));
    json.field("message", fmt::format("{}{}", opening, error.what()));
    if (!error.details.code.empty()) {
      json.key("details").begin_object().field("error_code", error.details.code).end_object();
    }
    json.end_object();
  });
}

}  // namespace tokenmill::anthropic
