#include "model/encoder/text_encoder_config.h"

#include "base/error.h"
#include "formats/damage.h"
#include "formats/safetensors.h"
#include "model/families/json_settings.h"
#include "model/task.h"

namespace tokenmill {
namespace {

constexpr int kMaxTokenTypes = 1024;
constexpr int kMaxLabels = 1 << 16;

void read_encoder_shape(const JsonFields& settings, ModelConfig& config) {
  config.vocab_size = read_size(settings, "vocab_size", kMaxVocabSize);
  config.hidden_size = read_size(settings, "hidden_size", kMaxHiddenSize);
  config.intermediate_size = read_size(settings, "intermediate_size", kMaxIntermediateSize);
  config.layers = read_size(settings, "num_hidden_layers", kMaxLayers);
  config.heads = config.kv_heads = read_size(settings, "num_attention_heads", kMaxHeads);
  config.head_dim = checked_size(settings.source(), "hidden_size / num_attention_heads",
                                 config.hidden_size / config.heads, kMaxHeadDim);
  check_heads(settings.source(), config);
  config.max_positions = read_size(settings, "max_position_embeddings", kMaxPositions);
  config.layer_norm = true;
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (settings.has(key)) fail_unsupported(settings.source(), "a quantized encoder checkpoint");
  }
}

void read_bert(const JsonFields& file, TextEncoderConfig& encoder) {
  const JsonFields settings = file.with_defaults(R"({
      "hidden_act": "gelu", "layer_norm_eps": 1e-12, "type_vocab_size": 2, "pad_token_id": 1,
      "max_position_embeddings": 512, "position_embedding_type": "absolute"})");
  ModelConfig& config = encoder.layers;
  read_encoder_shape(settings, config);
  if (const auto type = settings.string("position_embedding_type"); type && type != "absolute") {
    fail_unsupported(settings.source(), "the position_embedding_type " + quoted_name(*type));
  }
  if (settings.boolean("is_decoder").value_or(false)) {
    fail_unsupported(settings.source(), "is_decoder");
  }
  config.norm_epsilon = checked_epsilon(settings.source(), "layer_norm_eps",
                                        settings.number("layer_norm_eps").value_or(0));
  config.activation = read_encoder_activation(settings, "hidden_act");
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.norms_last = config.learned_positions = true;
  config.gated_mlp = false;
  encoder.token_types = read_size(settings, "type_vocab_size", kMaxTokenTypes);
  encoder.layout = {.rules = {{"embeddings.word_embeddings", {"embed_tokens"}},
                              {"embeddings.position_embeddings", {"embed_positions"}},
                              {"embeddings.token_type_embeddings", {"embed_types"}},
                              {"embeddings.LayerNorm", {"embed_norm"}},
                              {"attention.self.query", {"self_attn.q_proj"}},
                              {"attention.self.key", {"self_attn.k_proj"}},
                              {"attention.self.value", {"self_attn.v_proj"}},
                              {"attention.output.dense", {"self_attn.o_proj"}},
                              {"attention.output.LayerNorm", {"input_layernorm"}},
                              {"intermediate.dense", {"mlp.up_proj"}},
                              {"output.dense", {"mlp.down_proj"}},
                              {"output.LayerNorm", {"post_attention_layernorm"}}},
                    .layer_prefix = "encoder.layer.",
                    .model_prefixes = {"", "bert.", "roberta."}};
  if (config.architecture == "bert") {
    encoder.layout.rules.push_back({"pooler.dense", {"pooler"}});
    return;
  }
  encoder.layout.fall_back_on(
      {{"classifier.dense", {"pooler"}}, {"classifier.out_proj", {"classifier"}}});
  const int unused =
      checked_size(settings.source(), "pad_token_id + 1",
                   settings.integer("pad_token_id").value_or(1) + 1, config.max_positions - 1);
  encoder.padding = unused - 1;
  config.max_positions -= unused;
}

std::vector<float> modern_bert_frequencies(const JsonFields& settings, const ModelConfig& config,
                                           const char* old_key, const char* layer_type) {
  RopeSettings rope = {.original_max_positions = static_cast<double>(config.max_positions),
                       .dimensions = config.head_dim};
  rope.theta = settings.number(old_key).value_or(0);
  if (const auto all = settings.object("rope_parameters")) {
    read_rope_parameters(all->object(layer_type).value_or(*all), config.max_positions, rope);
  }
  if (const auto scaling = settings.object("rope_scaling")) {
    read_rope_parameters(*scaling, config.max_positions, rope);
  }
  ModelConfig turned = config;
  apply_rope(rope, settings.source(), turned);
  if (turned.rope_magnitude != 1) fail_unsupported(settings.source(), "YaRN in an encoder");
  return turned.rope_frequencies;
}

void read_modern_bert(const JsonFields& file, TextEncoderConfig& encoder) {
  const JsonFields settings = file.with_defaults(R"({
      "hidden_activation": "gelu", "classifier_activation": "gelu", "norm_eps": 1e-5,
      "global_rope_theta": 160000, "local_rope_theta": 10000, "local_attention": 128,
      "global_attn_every_n_layers": 3, "max_position_embeddings": 8192})");
  ModelConfig& config = encoder.layers;
  read_encoder_shape(settings, config);
  config.norm_epsilon =
      checked_epsilon(settings.source(), "norm_eps", settings.number("norm_eps").value_or(0));
  config.activation = read_encoder_activation(settings, "hidden_activation");
  config.qkv_bias = config.output_bias = settings.boolean("attention_bias").value_or(false);
  config.mlp_bias = settings.boolean("mlp_bias").value_or(false);
  config.first_norm = false;
  config.local_rope_frequencies =
      modern_bert_frequencies(settings, config, "local_rope_theta", "sliding_attention");
  config.rope_frequencies =
      modern_bert_frequencies(settings, config, "global_rope_theta", "full_attention");
  const int period = read_size(settings, "global_attn_every_n_layers", kMaxLayers);
  // It spans both sides of a position.
  const int window = read_size(settings, "local_attention", kMaxPositions) / 2 + 1;
  for (const bool slides : read_layer_types(settings, config, {"sliding_attention"},
                                            [&](int layer) { return layer % period != 0; })) {
    config.layer_specs.push_back(
        slides ? LayerSpec{.window = window, .rope = LayerSpec::Rope::local} : LayerSpec{});
  }
  encoder.norm_bias = settings.boolean("norm_bias").value_or(false);
  encoder.pooler_bias = settings.boolean("classifier_bias").value_or(false);
  encoder.classifies_mean = settings.string("classifier_pooling") == "mean";
  encoder.pooler_activation = read_encoder_activation(settings, "classifier_activation");
  encoder.layout = {
      .rules = {{"embeddings.tok_embeddings", {"embed_tokens"}},
                {"embeddings.norm", {"embed_norm"}},
                {"attn_norm", {"input_layernorm"}},
                {"attn.Wqkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                {"attn.Wo", {"self_attn.o_proj"}},
                {"mlp_norm", {"post_attention_layernorm"}},
                {"mlp.Wi", {"mlp.gate_proj", "mlp.up_proj"}},
                {"mlp.Wo", {"mlp.down_proj"}},
                {"final_norm", {"norm"}},
                {"head.dense", {"pooler"}},
                {"head.norm", {"pooler_norm"}}},
      .model_prefixes = {"", "model."}};
}

int read_labels(const JsonFields& settings) {
  const std::optional<JsonFields> names = settings.object("id2label");
  int named = 0;
  while (names && named < kMaxLabels && names->has(std::to_string(named))) ++named;
  return read_size(settings, "num_labels", kMaxLabels, named > 0 ? named : 2);
}

}  // namespace

bool is_text_encoder(std::string_view model_type) {
  return model_type == "bert" || model_type == "roberta" || model_type == "xlm-roberta" ||
         model_type == "modernbert";
}

TextEncoderConfig read_text_encoder_config(const std::filesystem::path& folder) {
  const JsonFields settings = JsonFields::read(find_config_json(folder));
  TextEncoderConfig encoder;
  const std::string& type = encoder.layers.architecture =
      settings.string("model_type").value_or("");
  if (!is_text_encoder(type)) {
    fail("{}: the encoder {} is not supported (supported: bert, roberta, xlm-roberta, modernbert)",
         settings.source(), quoted_name(type));
  }
  type == "modernbert" ? read_modern_bert(settings, encoder) : read_bert(settings, encoder);
  if (task_of(folder) == Task::rerank) encoder.labels = read_labels(settings);
  return encoder;
}

}  // namespace tokenmill
