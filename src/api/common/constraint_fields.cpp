#include "api/common/constraint_fields.h"

#include <array>

#include "base/json_member.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

constexpr std::string_view kAnyObjectSchema = R"({"type": "object"})";

void set_constraint(CompletionParams& params, std::string_view field, Constraint constraint) {
  if (params.reply.content) {
    refuse_field(field, fmt::format("cannot be combined with another constraint, in '{}'",
                                    params.constraint_field));
  }
  params.reply.content = std::move(constraint);
  params.constraint_field = field;
}

/// vLLM has each as `guided_NAME`, and as NAME inside `structured_outputs`.
void read_guided(Fields& fields, std::string_view prefix, CompletionParams& params) {
  using Kind = Constraint::Kind;
  constexpr auto kKinds =
      std::to_array<std::pair<std::string_view, Kind>>({{"json", Kind::json_schema},
                                                        {"regex", Kind::regex},
                                                        {"choice", Kind::choice},
                                                        {"grammar", Kind::ebnf}});
  for (const auto& [suffix, kind] : kKinds) {
    const std::string name = fmt::format("{}{}", prefix, suffix);
    const Json* value = fields.find(name);
    if (value == nullptr) continue;
    const std::string field = prefix.empty() ? "structured_outputs" : name;
    if (!value->is_string() && (kind == Kind::regex || kind == Kind::ebnf)) {
      refuse_field(field, fmt::format("must give the {} as a string", suffix));
    }
    const bool is_source = value->is_string() && kind != Kind::choice;
    set_constraint(params, field,
                   {kind, is_source ? value->get<std::string>() : dump_json(*value)});
  }
}

void read_structured_outputs(const Json& given, CompletionParams& params) {
  constexpr std::string_view kField = "structured_outputs";
  if (!given.is_object()) refuse_field(kField, "must be an object");
  Fields fields(given, kField);
  read_guided(fields, "", params);
  if (fields.flag("json_object").value_or(false)) {
    set_constraint(params, kField, {Constraint::Kind::json_schema, std::string(kAnyObjectSchema)});
  }
  fields.find("disable_fallback");
  for (const std::string& name : fields.unread()) {
    if (json_member(given, name) == false) continue;
    refuse_field(kField, fmt::format("has '{}', which is not supported", name));
  }
}

}  // namespace

void read_output_format(const Json& format, std::string_view field, CompletionParams& params) {
  const std::string_view type = json_text(format, "type");
  if (type == "text" || (format.is_object() && format.empty())) return;
  if (type != "json_object" && type != "json_schema") {
    refuse_field(field, R"(must have the "type" "text", "json_object" or "json_schema")");
  }
  // Only chat completions wrap the schema; the others put it beside the type.
  const Json& wrapper = json_member(format, "json_schema");
  const Json& holder = wrapper.is_null() ? format : wrapper;
  const Json& schema = json_member(holder, "schema");
  if (schema.is_null() && type == "json_schema") {
    refuse_field(field, field == "response_format"
                            ? R"(needs "json_schema": {"name": ..., "schema": ...})"
                            : R"(needs a "schema")");
  }
  set_constraint(params, field,
                 {Constraint::Kind::json_schema,
                  schema.is_null() ? std::string(kAnyObjectSchema) : dump_json(schema),
                  json_member(holder, "strict") == true || json_member(format, "strict") == true});
}

void read_guided_fields(Fields& fields, CompletionParams& params) {
  if (const Json* given = fields.find("structured_outputs")) {
    read_structured_outputs(*given, params);
  }
  read_guided(fields, "guided_", params);
  fields.find("guided_decoding_backend");
}

}  // namespace tokenmill
