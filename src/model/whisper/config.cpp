#include "model/whisper/config.h"

#include <string>

#include "base/error.h"
#include "model/families/json_settings.h"

namespace tokenmill {
namespace {

/// `part` is "encoder" or "decoder".
ModelConfig read_whisper_layers(const JsonFields& settings, const std::string& part) {
  ModelConfig config{.architecture = "whisper"};
  config.vocab_size = read_size(settings, "vocab_size", kMaxVocabSize);
  config.hidden_size = read_size(settings, "d_model", kMaxHiddenSize);
  config.intermediate_size = read_size(settings, part + "_ffn_dim", kMaxIntermediateSize);
  config.layers = read_size(settings, part + "_layers", kMaxLayers);
  config.heads = config.kv_heads = read_size(settings, part + "_attention_heads", kMaxHeads);
  if (config.hidden_size % config.heads != 0) {
    fail("{}: d_model is no multiple of {}_attention_heads", settings.source(), part);
  }
  config.head_dim = config.hidden_size / config.heads;
  check_heads(settings.source(), config);
  config.norm_epsilon = 1e-5F;
  config.layer_norm = config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.gated_mlp = false;
  config.activation = read_encoder_activation(settings, "activation_function");
  config.tied_embeddings = settings.boolean("tie_word_embeddings").value_or(true);
  config.layer_specs.assign(config.layers, {.rope = LayerSpec::Rope::none});
  return config;
}

}  // namespace

WhisperConfig read_whisper_config(const std::filesystem::path& folder) {
  // transformers' defaults, which older releases left out of the file.
  const JsonFields settings = JsonFields::read(folder / "config.json").with_defaults(R"({
      "vocab_size": 51865, "num_mel_bins": 80, "d_model": 384, "activation_function": "gelu",
      "encoder_layers": 4, "encoder_attention_heads": 6, "encoder_ffn_dim": 1536,
      "decoder_layers": 4, "decoder_attention_heads": 6, "decoder_ffn_dim": 1536,
      "max_source_positions": 1500, "max_target_positions": 448})");
  WhisperConfig config{.mel_bins = read_size(settings, "num_mel_bins", kMaxHiddenSize),
                       .encoder = read_whisper_layers(settings, "encoder"),
                       .decoder = read_whisper_layers(settings, "decoder")};
  if (config.mel_bins != 80 && config.mel_bins != 128) {
    fail_unsupported(settings.source(), "a num_mel_bins other than 80 or 128");
  }
  if (settings.integer("max_source_positions") != kWindowRows) {
    fail_unsupported(settings.source(), "a max_source_positions other than 1500");
  }
  config.encoder.max_positions = kWindowRows;
  constexpr int kLeastContext = 16;
  config.decoder.max_positions = read_size(settings, "max_target_positions", kWindowRows);
  checked_range(settings.source(), "max_target_positions", config.decoder.max_positions,
                kLeastContext, kWindowRows);
  return config;
}

}  // namespace tokenmill
