// The operator's routes: probes, metrics, models' versions and adapters.
#include "api/dialect.h"
#include "api/fields.h"
#include "api/openai/reply_writer.h"
#include "base/json.h"
#include "service/service.h"

namespace tokenmill {
namespace {

void write_version(JsonWriter& json, const ModelVersion* version) {
  if (version == nullptr) {
    json.null();
    return;
  }
  const RuntimeOptions& source = version->served.runtime;
  json.begin_object().field("version", version->number).field("model", source.model);
  json.field("revision", source.revision).field("created", version->created).end_object();
}

void write_versions(JsonWriter& json, const ModelRegistry::Versions& versions) {
  json.field("name", versions.current->name());
  write_version(json.key("current"), versions.current.get());
  write_version(json.key("previous"), versions.previous.get());
}

struct VersionChange {
  ModelRegistry::Name name;
  std::optional<std::string> model;
  std::optional<std::string> revision;
};

Json body_of_change(const Service& service, const ApiRequest& request) {
  if (!service.loaded()) throw ApiError(503, "The models could not be loaded.");
  return request.body.empty() ? Json::object() : request.json();
}

/// A mistyped field is refused, since without its name the first model would be changed.
void refuse_unread(const Fields& fields) {
  for (const std::string& name : fields.unread())
    refuse_field(name, "is not a field of this route");
}

VersionChange read_change(const Service& service, const ApiRequest& request, bool loads) {
  const Json body = body_of_change(service, request);
  Fields fields(body, "The request");
  VersionChange change{.name = fields.text("name")};
  if (loads) {
    change.model = fields.text("model");
    change.revision = fields.text("revision");
    if (!change.model) refuse_field("model", "is required");
  }
  refuse_unread(fields);
  return change;
}

ApiReply versions_answer(const ModelRegistry::Versions& versions) {
  return ApiReply::object([&](JsonWriter& json) { write_versions(json, versions); });
}

ApiReply answer_versions(Service& service, const ApiRequest& /*request*/, Call& /*call*/) {
  return ApiReply::object([&](JsonWriter& json) {
    json.key("data").begin_array();
    for (const auto& versions : service.models.all()) {
      write_versions(json.begin_object(), versions);
      json.end_object();
    }
    json.end_array();
  });
}

ApiReply answer_load(Service& service, const ApiRequest& request, Call& /*call*/) {
  const VersionChange change = read_change(service, request, true);
  return versions_answer(service.models.load(change.name, *change.model, change.revision));
}

ApiReply answer_rollback(Service& service, const ApiRequest& request, Call& /*call*/) {
  return versions_answer(service.models.roll_back(read_change(service, request, false).name));
}

ApiReply answer_commit(Service& service, const ApiRequest& request, Call& /*call*/) {
  return versions_answer(service.models.commit(read_change(service, request, false).name));
}

/// In plain text, as vLLM answers.
ApiReply adapter_answer(const std::string& name, std::string_view outcome) {
  ApiReply reply =
      ApiReply::of(fmt::format("Success: LoRA adapter '{}' {} successfully.", name, outcome));
  reply.content_type = "text/plain; charset=utf-8";
  return reply;
}

ApiReply answer_load_adapter(Service& service, const ApiRequest& request, Call& /*call*/) {
  const Json body = body_of_change(service, request);
  Fields fields(body, "The request");
  const AdapterSource source{fields.required_text("lora_name"), fields.required_text("lora_path"),
                             fields.text("base_model_name").value_or("")};
  const bool replaces = fields.flag("load_inplace").value_or(false);
  fields.flag("is_3d_lora_weight");  // A layout of terms for experts, which are refused in any.
  refuse_unread(fields);
  if (!replaces && service.adapters.find(source.name)) {
    refuse_field("lora_name", "is loaded already; set 'load_inplace' to replace it");
  }
  try {
    service.adapters.load(source, replaces);
  } catch (const std::exception& error) {
    throw ApiError(400, fmt::format("The load failed, and nothing changed: {}", error.what()),
                   {.code = "load_failed"});
  }
  return adapter_answer(source.name, "added");
}

ApiReply answer_unload_adapter(Service& service, const ApiRequest& request, Call& /*call*/) {
  const Json body = body_of_change(service, request);
  Fields fields(body, "The request");
  const std::string name = fields.required_text("lora_name");
  fields.integer("lora_int_id", 0);  // vLLM takes it too, and goes by the name.
  refuse_unread(fields);
  if (!service.adapters.unload(name)) {
    throw ApiError(404, "No adapter has that name. /v1/models lists those that are loaded.",
                   {.param = "lora_name", .code = "model_not_found"});
  }
  return adapter_answer(name, "removed");
}

ApiReply answer_health(Service& /*service*/, const ApiRequest& /*request*/, Call& /*call*/) {
  return ApiReply::of(R"({"status":"ok"})");
}

ApiReply answer_ready(Service& service, const ApiRequest& request, Call& call) {
  if (!service.loaded()) throw ApiError(503, "The models are loading.", {.retry_after = 1});
  return answer_health(service, request, call);
}

ApiReply answer_metrics(Service& service, const ApiRequest& /*request*/, Call& /*call*/) {
  service.report();
  ApiReply reply = ApiReply::of(service.metrics.text());
  reply.content_type = "text/plain; version=0.0.4; charset=utf-8";
  return reply;
}

ApiReply answer_version(Service& /*service*/, const ApiRequest& /*request*/, Call& /*call*/) {
  return ApiReply::object([](JsonWriter& json) { json.field("version", TOKENMILL_VERSION); });
}

constexpr auto kAdminRoutes = std::to_array<Route>({
    {"GET", "/version", Guard::api, Lane::instant, answer_version},
    {"GET", "/metrics", Guard::metrics, Lane::probe, answer_metrics},
    {"GET", "/health", Guard::none, Lane::probe, answer_health},
    {"GET", "/ready", Guard::none, Lane::probe, answer_ready},
    {"GET", "/admin/models", Guard::admin, Lane::worker, answer_versions},
    {"POST", "/admin/models/load", Guard::admin, Lane::loader, answer_load},
    {"POST", "/admin/models/rollback", Guard::admin, Lane::loader, answer_rollback},
    {"POST", "/admin/models/commit", Guard::admin, Lane::loader, answer_commit},
    {"POST", "/v1/load_lora_adapter", Guard::admin, Lane::loader, answer_load_adapter},
    {"POST", "/v1/unload_lora_adapter", Guard::admin, Lane::loader, answer_unload_adapter},
});

}  // namespace

const Dialect kAdminDialect = {kAdminRoutes, write_openai_error};

}  // namespace tokenmill
