#include "tools/bench/reply.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_member.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxEventBytes = size_t{1} << 20;
constexpr size_t kKeptBodyBytes = 4096;
constexpr size_t kShownMessageBytes = 200;

Json parse_or_null(std::string_view text) {
  try {
    return parse_json(text, "reply");
  } catch (const Error&) {
    return {};
  }
}

/// Some servers send the role, or an empty text, before the first token.
bool carries_output(const Json& choice) {
  const auto has = [](const Json& object, const char* key) {
    const Json& value = json_member(object, key);
    return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
  };
  const Json& delta = json_member(choice, "delta");
  return has(choice, "text") || has(delta, "content") || has(delta, "reasoning_content") ||
         has(delta, "reasoning") || has(delta, "tool_calls");
}

void read_usage_count(const Json& usage, const char* key, std::optional<int64_t>& count) {
  const Json& value = json_member(usage, key);
  if (value.is_number_unsigned() && value.get<uint64_t>() <= INT32_MAX)
    count = value.get<int64_t>();
}

}  // namespace

std::string error_message_in(std::string_view body) {
  const Json root = parse_or_null(body);
  const Json& error = root.contains("error") ? root["error"] : root;
  const Json& message = error.is_string() ? error : json_member(error, "message");
  if (message.is_string()) body = message.get_ref<const std::string&>();
  std::string shown = to_valid_utf8(body.substr(0, kShownMessageBytes));
  std::replace_if(
      shown.begin(), shown.end(), [](char c) { return static_cast<uint8_t>(c) < ' '; }, ' ');
  return shown;
}

bool StreamedReply::read(std::string_view bytes, double now) {
  opening_ += bytes.substr(0, kKeptBodyBytes - opening_.size());
  for (const char byte : bytes) {
    if (byte != '\r' && byte != '\n') {
      line_ += byte;
    } else if (byte == '\r' || !after_return_) {
      read_line(line_, now);
      line_.clear();
    }
    after_return_ = byte == '\r';
  }
  if (line_.size() + data_.size() > kMaxEventBytes) set_failure("event over 1 MiB");
  return result_.failure.empty();
}

void StreamedReply::read_line(std::string_view line, double now) {
  if (line.empty() && !data_.empty()) {
    read_event(now);
    data_.clear();
  } else if (line.starts_with("data:")) {
    if (!data_.empty()) data_ += '\n';
    data_ += line.substr(line.starts_with("data: ") ? 6 : 5);
  } else if (line.starts_with("error:")) {  // As older llama.cpp servers send.
    set_failure("error in the stream", line.substr(6));
  }
}

void StreamedReply::read_event(double now) {
  has_events_ = true;
  if (data_ == "[DONE]") {
    ended_ = true;
    return;
  }
  const Json event = parse_or_null(data_);
  if (!event.is_object()) return set_failure("event is not a JSON object", data_);
  if (!json_member(event, "error").is_null()) return set_failure("error in the stream", data_);

  const Json& usage = json_member(event, "usage");
  read_usage_count(usage, "prompt_tokens", result_.prompt_tokens);
  read_usage_count(usage, "completion_tokens", result_.output_tokens);
  for (const Json& choice : json_member(event, "choices")) {
    ended_ = ended_ || json_member(choice, "finish_reason").is_string();
    if (!carries_output(choice)) continue;
    if (result_.output_events++ == 0) {
      result_.first_token = now;
    } else {
      result_.gaps.push_back(now - last_output_);
    }
    last_output_ = now;
  }
}

void StreamedReply::set_failure(std::string_view cause, std::string_view detail) {
  if (!result_.failure.empty()) return;
  result_.failure = cause;
  result_.detail = error_message_in(detail);
}

RequestResult StreamedReply::finish(long status, double now) {
  if (status != 200) set_failure(fmt::format("HTTP {}", status), opening_);
  if (line_ == "data: [DONE]" || data_ == "[DONE]") ended_ = true;
  if (!has_events_) set_failure("reply is not an event stream", opening_);
  if (!ended_) set_failure("stream ended early");
  if (result_.output_events == 0) result_.first_token = now;
  result_.total = now;
  return std::move(result_);
}

RequestResult StreamedReply::abort(std::string_view cause) {
  set_failure(cause);
  return std::move(result_);
}

}  // namespace tokenmill
