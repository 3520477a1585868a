#include "api/ollama/models.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <cmath>
#include <vector>

#include "base/json.h"
#include "hub/listed_name.h"
#include "hub/model_name.h"
#include "service/service.h"

namespace tokenmill::ollama {
namespace {

std::string rfc3339(std::time_t time) {
  std::tm parts{};
  return fmt::format("{:%FT%TZ}", *gmtime_r(&time, &parts));
}

/// Apps tell models apart by it. It stands for the files' place and time, and not their contents.
std::string digest_of(const ListedModel& model) {
  const ModelCard& card = model.card();
  const std::string source =
      fmt::format("{} {} {}", card.path.string(), card.modified, model.adapter ? model.name : "");
  return fmt::format("{:02x}", fmt::join(sha256(source), ""));
}

int context_of(const ListedModel& model) {
  return model.version ? model.version->any().max_model_len() : model.card().context;
}

std::vector<std::string_view> capabilities_of(const ListedModel& model) {
  const ModelCard& card = model.card();
  if (card.task != Task::generate)
    return {card.task == Task::embed ? "embedding" : task_name(card.task)};
  std::vector<std::string_view> names = {"completion"};
  if (card.calls_tools) names.emplace_back("tools");
  if (card.thinks) names.emplace_back("thinking");
  if (model.version ? model.version->takes_images() : card.vision_bytes.has_value()) {
    names.emplace_back("vision");
  }
  return names;
}

void write_details(JsonWriter& json, const ListedModel& model) {
  const ModelCard& card = model.card();
  const std::string& family = card.config.architecture;
  std::string size;
  if (card.cost) {
    const double count = card.cost->parameters;
    size = count < 1e9 ? fmt::format("{:.2f}M", count / 1e6) : fmt::format("{:.1f}B", count / 1e9);
  }
  json.key("details").begin_object().field("parent_model",
                                           model.adapter ? model.adapter->base : "");
  json.field("format", card.is_gguf ? "gguf" : "safetensors").field("family", family);
  json.key("families").begin_array().value(family).end_array();
  json.field("parameter_size", size).field("quantization_level", card.weight_type());
  json.field("context_length", context_of(model));
  json.field("embedding_length", card.config.hidden_size).end_object();
}

void write_summary(JsonWriter& json, const std::string& name, const ListedModel& model,
                   uint64_t size) {
  json.field("name", name).field("model", name).field("size", size);
  write_details(json.field("digest", digest_of(model)), model);
}

void write_tag(JsonWriter& json, const std::string& name, const ListedModel& model) {
  write_summary(json.begin_object(), name, model, model.card().file_bytes);
  json.field("modified_at", rfc3339(model.card().modified));
  json.key("capabilities").array(capabilities_of(model)).end_object();
}

/// With its KV cache full.
uint64_t memory_of(const ListedModel& model) {
  if (model.granted_bytes) return *model.granted_bytes;
  if (model.version->task() != Task::generate) return model.card().file_bytes;
  const Runtime& runtime = model.version->runtime();
  return runtime.model().weight_bytes() + runtime.stats().kv_blocks * runtime.kv_block_bytes();
}

std::vector<ListedModel> loaded_models(Service& service) {
  if (service.pool) return service.pool->loaded();
  std::vector<ListedModel> models;
  for (const ModelRegistry::Versions& versions : service.models.all()) {
    models.push_back({versions.current->name(), versions.current});
  }
  return models;
}

}  // namespace

std::string read_model_name(Fields& fields) {
  std::string name = fields.text("model").value_or("");
  if (name.empty()) name = fields.text("name").value_or("");
  if (name.empty()) fields.refuse("model", "is required");
  return name;
}

ApiError not_found(const std::string& model) {
  return {404, fmt::format("model '{:.256}' not found", model), {.code = "model_not_found"}};
}

std::string listed_name(Service& service, const std::string& model) {
  if (!service.pool) {
    const std::vector<ListedModel> models = service.list();
    if (const ListedModel* listed = find_listed(model, models)) return listed->name;
    throw not_found(model);
  }
  try {
    return service.describe(model).name;
  } catch (const ApiError& error) {
    throw error.status == 404 ? not_found(model) : error;
  }
}

ApiReply answer_tags(Service& service, const ApiRequest& /*request*/, Call& /*call*/) {
  const std::vector<ListedModel> models = service.list();
  return ApiReply::object([&](JsonWriter& json) {
    json.key("models").begin_array();
    for (const ListedModel& model : models) write_tag(json, model.name, model);
    // An app that has pulled a short name looks for it here.
    for (std::string name : short_model_names()) {
      if (name.find(':') == std::string::npos) name += ":latest";
      const ListedModel* model = find_listed(name, models);
      if (model != nullptr && model->name.find('/') != std::string::npos)
        write_tag(json, name, *model);
    }
    json.end_array();
  });
}

ApiReply answer_ps(Service& service, const ApiRequest& /*request*/, Call& /*call*/) {
  // Ollama too dates the end of a model that stays centuries ahead.
  constexpr double kCenturies = 200 * 365 * 86'400.0;
  return ApiReply::object([&](JsonWriter& json) {
    json.key("models").begin_array();
    for (const ListedModel& model : loaded_models(service)) {
      const uint64_t size = memory_of(model);
      const bool on_gpu = model.version->served.runtime.loading.backend.device == Device::cuda;
      const auto left =
          static_cast<std::time_t>(std::ceil(model.seconds_left.value_or(kCenturies)));
      write_summary(json.begin_object(), model.name, model, size);
      json.field("size_vram", on_gpu ? size : 0).field("context_length", context_of(model));
      json.field("expires_at", rfc3339(std::time(nullptr) + left)).end_object();
    }
    json.end_array();
  });
}

ApiReply answer_show(Service& service, const ApiRequest& request, Call& /*call*/) {
  const Json body = request.json();
  Fields fields(body, "The request");
  const ListedModel model = service.describe(listed_name(service, read_model_name(fields)));
  const ModelCard& card = model.card();
  const ModelConfig& config = card.config;
  return ApiReply::object([&](JsonWriter& json) {
    if (card.chat_template) json.field("template", *card.chat_template);
    write_details(json, model);
    json.key("model_info").begin_object().field("general.architecture", config.architecture);
    if (card.cost)
      json.field("general.parameter_count", static_cast<int64_t>(card.cost->parameters));
    for (const auto& [key, value] : {std::pair("context_length", context_of(model)),
                                     {"embedding_length", config.hidden_size},
                                     {"feed_forward_length", config.intermediate_size},
                                     {"block_count", config.layers},
                                     {"attention.head_count", config.heads},
                                     {"attention.head_count_kv", config.kv_heads},
                                     {"vocab_size", config.vocab_size}}) {
      json.field(config.architecture + '.' + key, value);
    }
    json.end_object().key("capabilities").array(capabilities_of(model));
    json.field("modified_at", rfc3339(card.modified));
  });
}

}  // namespace tokenmill::ollama
