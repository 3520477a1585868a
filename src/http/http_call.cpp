#include "http/http_call.h"

#include <cmath>

#include "api/common/data_url.h"
#include "api/json_writer.h"
#include "base/log.h"
#include "base/strings.h"
#include "base/timestamp.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxLoggedPathBytes = 256;

double milliseconds_between(Instant start, Instant end) {
  return std::round(seconds_between(start, end) * 1e4) / 10;
}

void write_record(JsonWriter& json, const Call& call) {
  const CompletionRecord& record = *call.completion;
  const Instant arrival = call.arrival;
  json.field("model", record.model);
  if (!record.cascade.empty()) json.field("cascade", record.cascade);
  if (!record.cascade_outcome.empty()) json.field("cascade_outcome", record.cascade_outcome);
  json.field("prompt_tokens", record.usage.prompt);
  json.field("cached_tokens", record.usage.cached).field("output_tokens", record.usage.output);
  if (record.scheduled) json.field("queue_ms", milliseconds_between(arrival, *record.scheduled));
  if (record.first_token) {
    json.field("first_token_ms", milliseconds_between(arrival, *record.first_token));
  }
  if (record.finish) json.field("finish", finish_reason_name(*record.finish));
  if (!call.omissions.ignored_fields.empty())
    json.key("ignored_fields").array(call.omissions.ignored_fields);
  if (!call.omissions.unenforced.empty()) json.key("unenforced").array(call.omissions.unenforced);
  if (!record.outputs.empty()) json.key("output").array(record.outputs);
}

}  // namespace

HttpCall::HttpCall(HttpHead request_head, Wake waker, RequestLogOptions log_options)
    : Call(request_head.header("x-request-id"), std::move(waker)),
      head(std::move(request_head)),
      request{.path = head.path(),
              .model = head.query("model"),
              .content_type = std::string(head.header("content-type"))},
      log(log_options),
      logs_body(log.contents && !lowercase(request.content_type).starts_with("multipart/")) {
  records_outputs = log.contents;
}

HttpCall::~HttpCall() {
  // The log's usual prefix would keep the line from being JSON.
  if (log.enabled) log_raw(json_object([this](JsonWriter& json) { write_log_entry(json); }) + '\n');
}

void HttpCall::drop_body() {
  if (logs_body) return;
  std::string().swap(request.body);
  body_memory->resize(0);
}

void HttpCall::write_log_entry(JsonWriter& json) const {
  json.field("time", timestamp(gmtime_r) + 'Z').field("id", id).field("peer", head.peer);
  json.field("method", head.method.substr(0, kMaxLoggedPathBytes));
  json.field("path", request.path.substr(0, kMaxLoggedPathBytes)).field("status", status);
  if (key) json.field("key", *key);
  json.field("total_ms", milliseconds_between(arrival, steady_now()));
  if (completion) write_record(json, *this);
  if (error) json.field("error", error->details.code.empty() ? error->type() : error->details.code);
  if (log.contents) {  // An error's message may quote the request.
    if (error) json.field("message", error->what());
    if (logs_body) json.field("body", abridge_base64(request.body));
  }
}

}  // namespace tokenmill
