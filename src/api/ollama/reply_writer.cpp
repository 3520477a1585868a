#include "api/ollama/reply_writer.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "api/common/ids.h"
#include "api/openai/logprobs.h"
#include "base/json.h"
#include "base/timestamp.h"
#include "service/model_pool.h"

namespace tokenmill::ollama {
namespace {

/// Never 0, since clients divide by it.
int64_t nanoseconds(double seconds) {
  return std::max<int64_t>(1, static_cast<int64_t>(seconds * 1e9));
}

/// What a line of the reply adds.
struct Piece {
  bool empty() const { return content.empty() && thinking.empty() && calls.empty(); }

  std::string content;
  std::string thinking;
  std::vector<std::string> calls;  ///< JSON.
};

void write_piece(JsonWriter& json, const ReplyOptions& options, const Piece& piece, bool done) {
  json.field("model", options.model).field("created_at", timestamp(gmtime_r) + 'Z');
  if (options.is_chat) json.key("message").begin_object().field("role", "assistant");
  json.field(options.is_chat ? "content" : "response", piece.content);
  if (!piece.thinking.empty()) json.field("thinking", piece.thinking);
  if (!piece.calls.empty()) json.key("tool_calls").raw_array(piece.calls);
  if (options.is_chat) json.end_object();
  json.flag("done", done);
}

/// Empty unless the text is a whole JSON object.
std::optional<std::string> as_object(const std::string& text) {
  try {
    const Json value = parse_json(text.empty() ? "{}" : text, "arguments");
    if (value.is_object()) return dump_json(value);
  } catch (const UsageError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

class ReplyWriter final : public Stream<std::string> {
 public:
  ReplyWriter(StreamPtr<Event> events, ReplyOptions options, Call& call)
      : call_(call.shared_from_this()), events_(std::move(events)), options_(std::move(options)) {}

  bool accepted() override { return events_->accepted(); }

  bool poll(std::vector<std::string>& out) override {
    std::vector<Event> events;
    const bool last = events_->poll(events);
    for (Event& event : events) {
      if (auto* started = std::get_if<Started>(&event)) {
        start(std::move(started->request));
      } else {
        add(std::get<Delta>(event), out);
      }
    }
    if (!options_.streamed && logprobs_) {
      call_->hold_reply(piece_.content.size() + piece_.thinking.size() + logprobs_->bytes());
    }
    return last;
  }

 private:
  void start(std::shared_ptr<const PreparedCompletion> request) {
    request_ = std::move(request);
    logprobs_.emplace(request_->model->runtime().tokenizer(), request_->params);
  }

  void add(const Delta& delta, std::vector<std::string>& out) {
    piece_.content += delta.parts.content;
    piece_.thinking += delta.parts.reasoning;
    for (const CallDelta& part : delta.parts.calls) {
      if (calls_.empty() || calls_.back().index != part.index)
        calls_.push_back({part.index, part.name});
      calls_.back().arguments += part.arguments;
    }
    if (delta.token && options_.returns_context) output_.push_back(delta.token->token);
    if (delta.token && request_->params.sampling.logprobs) logprobs_->add_entry(*delta.token);
    if (delta.finish) add_calls();
    if (options_.streamed && !piece_.empty()) out.push_back(take_line(nullptr));
    if (delta.finish) out.push_back(take_line(&delta));
  }

  /// Clients take a call whole, with its arguments as an object. One that was cut short is text.
  void add_calls() {
    const ToolCallIds ids(call_->id, *request_, "call_");
    for (const CallDelta& call : calls_) {
      const std::optional<std::string> arguments = as_object(call.arguments);
      if (!arguments) {
        piece_.content += call.name + call.arguments;
        continue;
      }
      piece_.calls.push_back(json_object([&](JsonWriter& json) {
        json.field("id", ids.of(0, call.index)).key("function").begin_object();
        json.field("index", call.index).field("name", call.name);
        json.key("arguments").raw(*arguments).end_object();
      }));
    }
  }

  std::string take_line(const Delta* last) {
    return json_object([&](JsonWriter& json) {
      write_piece(json, options_, std::exchange(piece_, {}), last != nullptr);
      if (logprobs_->bytes() > 0) logprobs_->flush_entries(json.key("logprobs"));
      if (last != nullptr) write_ending(json, *last);
    });
  }

  void write_ending(JsonWriter& json, const Delta& last) {
    json.field("done_reason", finish_reason_name(*last.finish));
    if (options_.returns_context) {
      const std::vector<TokenId>& prompt = request_->prompts.front().tokens;
      output_.insert(output_.begin(), prompt.begin(), prompt.end());
      json.key("context").array(output_);
    }
    write_durations(json, *call_);
    const CompletionRecord& record = *call_->completion;
    const Instant end = last.token ? last.token->time : steady_now();
    const Instant first_token = record.first_token.value_or(end);
    json.field("prompt_eval_count", last.usage.prompt);
    json.field("prompt_eval_duration",
               nanoseconds(seconds_between(record.scheduled.value_or(end), first_token)));
    json.field("eval_count", last.usage.output);
    json.field("eval_duration", nanoseconds(seconds_between(first_token, end)));
  }

  const std::shared_ptr<Call> call_;
  const StreamPtr<Event> events_;
  const ReplyOptions options_;
  std::shared_ptr<const PreparedCompletion> request_;
  std::optional<LogprobList> logprobs_;
  Piece piece_;  ///< What has not been sent.
  std::vector<CallDelta> calls_;
  std::vector<TokenId> output_;
};

}  // namespace

ApiReply write_reply(StreamPtr<Event> events, ReplyOptions options, Call& call) {
  const bool streamed = options.streamed;
  return {std::make_unique<ReplyWriter>(std::move(events), std::move(options), call), streamed};
}

ApiReply write_empty_reply(const ReplyOptions& options, std::string_view done_reason) {
  // Readers of lines wait for the end of one.
  return ApiReply::of(json_object([&](JsonWriter& json) {
                        write_piece(json, options, {}, true);
                        json.field("done_reason", done_reason);
                      }) +
                      '\n');
}

void write_durations(JsonWriter& json, const Call& call) {
  json.field("total_duration", nanoseconds(seconds_between(call.arrival, steady_now())));
  json.field("load_duration", nanoseconds(call.lease ? call.lease->seconds_waited() : 0));
}

std::string write_error(const ApiError& error) {
  return json_object([&](JsonWriter& json) { json.field("error", error.what()); });
}

}  // namespace tokenmill::ollama
