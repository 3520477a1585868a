#include "tools/batch/entry.h"

#include <algorithm>
#include <array>

#include "api/fields.h"
#include "api/json_writer.h"
#include "base/json_member.h"
#include "service/api_error.h"

namespace tokenmill::batch {
namespace {

constexpr std::string_view kResultIdPrefix = "batch_req_";
constexpr auto kBatchRoutes = std::to_array<std::string_view>(
    {"/chat/completions", "/completions", "/responses", "/messages", "/embeddings", "/rerank",
     "/v2/rerank", "/audio/transcriptions", "/audio/translations"});

[[noreturn]] void refuse_line(const char* code, const std::string& message) {
  throw ApiError(400, message, {.code = code});
}

Json parse_line(const Line& line) {
  if (line.too_long) {
    refuse_line("line_too_long", fmt::format("The line has over {} MiB.", kMaxLineBytes >> 20));
  }
  try {
    return parse_json(line.text, "The line");
  } catch (const UsageError& error) {
    refuse_line("invalid_json_line", error.what());
  }
}

/// In the order in which a template writes them.
std::string prompt_fields(const Json& body) {
  std::string text;
  for (const char* name : {"cache_salt", "tools", "documents", "instructions", "system", "messages",
                           "input", "prompt", "instruction", "query"}) {
    if (const auto found = body.find(name); found != body.end()) text += dump_json(*found);
  }
  return text;
}

}  // namespace

Entry EntryParser::parse(const Line& line) {
  Entry entry{.line = line.number, .digest = Digest::of(std::to_string(parsed_++))};
  entry.result_id = entry.digest;
  try {
    read_request(line, entry);
  } catch (const ApiError& error) {
    entry.fault = {error.details.code.empty() ? "invalid_request" : error.details.code,
                   error.what()};
  }
  return entry;
}

void EntryParser::read_request(const Line& line, Entry& entry) {
  Json request = parse_line(line);
  if (!request.is_object()) refuse_line("invalid_json_line", "The line must be one JSON object.");
  Fields fields(request, "The line");
  const Json* id = fields.find("custom_id");
  if (id == nullptr || !(id->is_string() || id->is_number_integer())) {
    refuse_field("custom_id", "is required, and must be a string or an integer");
  }
  entry.custom_id = dump_json(*id);
  if (fields.text("method").value_or("POST") != "POST") refuse_field("method", "must be POST");
  const std::string url = fields.text("url").value_or("");
  const std::string_view route = std::string_view(url).substr(url.starts_with("/v1/") ? 3 : 0);
  if (std::ranges::count(kBatchRoutes, route) == 0) {
    refuse_line("invalid_url",
                "'url' must be /v1/chat/completions, /v1/completions, /v1/responses, /v1/messages, "
                "/v1/embeddings, /v1/rerank, /v1/audio/transcriptions or /v1/audio/translations");
  }
  if (const Json* body = fields.find("body"); body == nullptr || !body->is_object()) {
    refuse_field("body", "must be a JSON object");
  }
  if (!ids_.insert(Digest::of(entry.custom_id)).second) {
    refuse_line("duplicate_custom_id", "An earlier line has this custom_id.");
  }

  Json& body = request["body"];
  body.erase("stream");
  body.erase("stream_options");
  if (route == "/responses") body["store"] = false;  // Lines run in any order.
  const bool keeps_model = check_model_ || std::ranges::count(adapters_, json_text(body, "model"),
                                                              &AdapterSource::name) > 0;
  if (const auto model = body.find("model"); !keeps_model && model != body.end()) {
    if (model->is_string()) {
      entry.model = model->get<std::string>();
    } else if (!model->is_null()) {
      entry.model = dump_json(*model);
    }
    body.erase(model);
  }
  const bool samples = route != "/embeddings" && !route.ends_with("/rerank");
  const Json& seed = json_member(body, "seed");
  const bool unseeded = samples && (seed.is_null() || dump_json(seed) == "-1");
  if (unseeded) body["seed"] = Digest::of(entry.custom_id, seed_).low;
  entry.url = url;
  entry.body = dump_json(body);
  entry.prompt = prompt_fields(body);
  entry.digest = entry.result_id = Digest::of(entry.custom_id + url + entry.body);
  if (unseeded && seed_ != 0) {
    body["seed"] = Digest::of(entry.custom_id).low;
    entry.result_id = Digest::of(entry.custom_id + url + dump_json(body));
  }
  // Earlier releases wrote the digest as the id, whatever the seed.
  requests_.insert({entry.result_id, entry.digest});
}

bool EntryParser::has_request_of(std::string_view result_id) const {
  if (!result_id.starts_with(kResultIdPrefix)) return false;
  const std::optional<Digest> digest = Digest::from_hex(result_id.substr(kResultIdPrefix.size()));
  return digest && requests_.contains(*digest);
}

Fault fault_of(const Reply& reply) {
  const Json error = parse_json(reply.json, "An error").at("error");
  const Json& code = error.at("code").is_null() ? error.at("type") : error.at("code");
  return {code.get<std::string>(), error.at("message").get<std::string>()};
}

std::string output_line(const Entry& entry, const std::optional<Reply>& reply,
                        const std::optional<Fault>& fault) {
  const std::string id = fmt::format("{}{}", kResultIdPrefix, entry.result_id.hex());
  std::string out;
  JsonWriter json(out);
  json.begin_object().field("id", id).key("custom_id").raw(entry.custom_id);
  json.key("response");
  if (reply) {
    json.begin_object().field("status_code", reply->status).field("request_id", entry.digest.hex());
    json.key("body").raw(reply->json).end_object();
  } else {
    json.null();
  }
  json.key("error");
  if (fault) {
    json.begin_object().field("code", fault->code).field("message", fault->message);
    json.field("line", entry.line).end_object();
  } else {
    json.null();
  }
  json.end_object();
  return out + '\n';
}

}  // namespace tokenmill::batch
