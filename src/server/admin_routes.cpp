#include "base/json.h"
#include "server/routes.h"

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
  json.begin_object().field("name", versions.current->name());
  write_version(json.key("current"), versions.current.get());
  write_version(json.key("previous"), versions.previous.get());
  json.end_object();
}

struct VersionChange {
  ModelRegistry::Name name;
  std::optional<std::string> model;
  std::optional<std::string> revision;
};

/// A mistyped field is refused, since without `name` the first model would be changed.
VersionChange read_change(const Services& services, const Call& call, bool loads) {
  if (!services.loaded) throw ApiError(503, "The models could not be loaded.");
  const Json request = call.body.empty() ? Json::object() : call.parse_body();
  Fields fields(request, "The request");
  VersionChange change{.name = fields.text("name")};
  if (loads) {
    change.model = fields.text("model");
    change.revision = fields.text("revision");
    if (!change.model) refuse_field("model", "is required");
  }
  for (const std::string& name : fields.unread())
    refuse_field(name, "is not a field of this route");
  return change;
}

std::unique_ptr<Answer> versions_answer(const ModelRegistry::Versions& versions) {
  HttpReply reply;
  JsonWriter json(reply.body);
  write_versions(json, versions);
  return ready_answer(std::move(reply));
}

}  // namespace

std::unique_ptr<Answer> answer_versions(Services& services, Call& /*call*/) {
  HttpReply reply;
  JsonWriter json(reply.body);
  json.begin_object().key("data").begin_array();
  for (const auto& versions : services.models.all()) write_versions(json, versions);
  json.end_array().end_object();
  return ready_answer(std::move(reply));
}

std::unique_ptr<Answer> answer_load(Services& services, Call& call) {
  const VersionChange change = read_change(services, call, true);
  return versions_answer(services.models.load(change.name, *change.model, change.revision));
}

std::unique_ptr<Answer> answer_rollback(Services& services, Call& call) {
  return versions_answer(services.models.roll_back(read_change(services, call, false).name));
}

std::unique_ptr<Answer> answer_commit(Services& services, Call& call) {
  return versions_answer(services.models.commit(read_change(services, call, false).name));
}

}  // namespace tokenmill
