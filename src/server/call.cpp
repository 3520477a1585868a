#include "server/call.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <random>

#include "base/json.h"
#include "base/log.h"
#include "server/admission.h"
#include "server/json_writer.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxRequestIdBytes = 128;
constexpr size_t kMaxLoggedPathBytes = 256;
constexpr size_t kMaxBodyNumbers = 4'000'000;

/// The client's own, if it is fit for a header and a log.
std::string request_id(std::string_view given) {
  const auto plain = [](unsigned char c) { return c > ' ' && c < 0x7f; };
  if (!given.empty() && given.size() <= kMaxRequestIdBytes &&
      std::all_of(given.begin(), given.end(), plain)) {
    return std::string(given);
  }
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seeds{device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return fmt::format("{:016x}{:016x}", random(), random());
}

std::string utc_timestamp() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&now.tv_sec, &parts));
  return fmt::format("{}.{:03}Z", text.data(), now.tv_nsec / 1'000'000);
}

double milliseconds_between(Instant start, Instant end) {
  return std::round(seconds_between(start, end) * 1e4) / 10;
}

void write_strings(JsonWriter& json, std::string_view key, const std::vector<std::string>& items) {
  if (items.empty()) return;
  json.key(key).begin_array();
  for (const std::string& item : items) json.value(item);
  json.end_array();
}

void write_record(JsonWriter& json, const CompletionRecord& record, Instant arrival) {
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
  write_strings(json, "ignored_fields", record.ignored_fields);
  write_strings(json, "output", record.outputs);
}

}  // namespace

Call::Call(HttpHead request_head, Wake waker, RequestLogOptions log_options)
    : head(std::move(request_head)),
      path(head.path()),
      id(request_id(head.header("x-request-id"))),
      wake(std::move(waker)),
      log(log_options) {}

Call::~Call() {
  // The log's usual prefix would keep the line from being JSON.
  if (log.enabled) log_raw(log_entry() + '\n');
}

Json Call::parse_body() const {
  return parse_json(body, "The request", kMaxBodyNumbers);
}

void Call::drop_body() {
  if (log.contents) return;
  std::string().swap(body);
  body_memory->resize(0);
}

void Call::hold_reply(size_t bytes) {
  if (reply_memory && !reply_memory->extend(bytes)) throw memory_full();
}

std::string Call::log_entry() const {
  std::string line;
  JsonWriter json(line);
  json.begin_object().field("time", utc_timestamp()).field("id", id).field("peer", head.peer);
  json.field("method", head.method.substr(0, kMaxLoggedPathBytes));
  json.field("path", path.substr(0, kMaxLoggedPathBytes)).field("status", status);
  if (key) json.field("key", *key);
  json.field("total_ms", milliseconds_between(arrival, steady_now()));
  if (completion) write_record(json, *completion, arrival);
  if (error) json.field("error", error->details.code.empty() ? error->type() : error->details.code);
  if (log.contents) {  // An error's message may quote the request.
    if (error) json.field("message", error->what());
    json.field("body", body);
  }
  json.end_object();
  return line;
}

}  // namespace tokenmill
