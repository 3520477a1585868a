#include "model/checkpoint/hf_config.h"

#include <algorithm>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/safetensors.h"
#include "model/families/family.h"
#include "model/task.h"

namespace tokenmill {
namespace {

/// These embed or rerank with a decoder's layers, and store no head.
bool is_headless(const JsonFields& file) {
  return std::ranges::any_of(file.strings("architectures"), [](const std::string& name) {
    return name == "Qwen3Model" || name == "Qwen3ForSequenceClassification";
  });
}

const Family& read_family(const JsonFields& file) {
  const JsonFields text = file.object("text_config").value_or(file);
  auto type = file.has("model_type") ? file.string("model_type") : text.string("model_type");
  if (file.has("speculators_model_type")) {
    fail(
        R"({}: this is a draft head; name it beside its model, in --speculative-config '{{"model": HEAD}}')",
        file.source());
  }
  if (!type) fail("{}: model_type is missing, so this is not a model's config.json", file.source());
  // This one puts a vision model before text models of several families.
  if (type == "mistral3") type = text.string("model_type").value_or("mistral");
  if (type == "idefics3" || type == "smolvlm") type = text.string("model_type").value_or("llama");
  const Family& family = find_family(file.source(), *type);
  const std::vector<std::string> classes = file.strings("architectures");
  const auto generates = [](const std::string& name) {
    return name.ends_with("ForCausalLM") || name.ends_with("ForConditionalGeneration") ||
           name.ends_with("LMHeadModel");
  };
  if (!classes.empty() && std::ranges::none_of(classes, generates) && !is_headless(file)) {
    fail("{}: {} is not a model that generates text", file.source(), quoted_name(classes[0]));
  }
  return family;
}

std::optional<DType> read_weight_type(const JsonFields& fields) {
  const auto name = fields.has("dtype") ? fields.string("dtype") : fields.string("torch_dtype");
  if (!name || *name == "auto") return std::nullopt;
  if (*name == "float32") return DType::f32;
  if (*name == "float16") return DType::f16;
  if (*name == "bfloat16") return DType::bf16;
  fail_unsupported(fields.source(), "the dtype " + quoted_name(*name));
}

}  // namespace

JsonFields text_settings(const JsonFields& file) {
  return file.object("text_config").value_or(file).with_defaults(read_family(file).defaults);
}

ModelConfig config_from_json(const JsonFields& file) {
  const Family& family = read_family(file);
  const JsonFields text = text_settings(file);
  ModelConfig config;
  config.architecture = family.model_types[0];
  for (const JsonFields* fields : {&file, &text}) {
    for (const char* key : {"quantization_config", "compression_config"}) {
      const auto settings = fields->object(key);
      if (settings && !config.quantization)
        config.quantization = read_stored_quantization(*settings);
    }
  }
  config.weight_type =
      read_weight_type(text).value_or(read_weight_type(file).value_or(DType::bf16));
  config.tied_embeddings = text.boolean("tie_word_embeddings").value_or(false) ||
                           file.boolean("tie_word_embeddings").value_or(false) || is_headless(file);
  family.read_json(text, config);
  simplify_layers(config);
  return config;
}

ModelConfig read_hf_config(const std::filesystem::path& config_json) {
  ModelConfig config = config_from_json(JsonFields::read(config_json));
  // An embedder stores no head, whatever class its configuration names.
  if (task_of(config_json) == Task::embed) config.tied_embeddings = true;
  for (const auto& [name, method] : kQuantizationFiles) {
    const std::filesystem::path beside = config_json.parent_path() / name;
    if (config.quantization || !std::filesystem::exists(beside)) continue;
    config.quantization = read_stored_quantization(JsonFields::read(beside), method);
  }
  return config;
}

TensorLayout safetensors_layout(const ModelConfig& config) {
  TensorLayout layout = find_family("", config.architecture).safetensors;
  layout.model_prefixes = {"model.",
                           "",
                           "model.language_model.",
                           "language_model.model.",
                           "language_model.",
                           "model.text_model.",
                           "transformer.",
                           "backbone."};
  layout.fall_back_on({
      {"mlp.experts.*.gate_proj", {"mlp.experts.*.gate_proj"}},
      {"mlp.experts.*.up_proj", {"mlp.experts.*.up_proj"}},
      {"mlp.experts.*.down_proj", {"mlp.experts.*.down_proj"}},
      {"mlp.experts.gate_up_proj", {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"}},
      {"mlp.experts.down_proj", {"mlp.experts.*.down_proj"}},
  });
  return layout;
}

}  // namespace tokenmill
