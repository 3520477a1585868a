#pragma once

#include <random>
#include <string>
#include <vector>

#include "formats/model_files.h"
#include "model/draft/speculators.h"
#include "support/observed_model.h"
#include "support/write_file.h"

namespace tokenmill {

/// A random "eagle3" or "dflash" head for the tiny models, with their embeddings and head.
inline void write_tiny_head(const std::filesystem::path& folder, const std::string& type) {
  constexpr int kWidth = 128;
  const bool is_eagle = type == "eagle3";
  write_file(
      folder / "config.json",
      fmt::format(R"({{"speculators_model_type": "{}", "{}aux_hidden_state_layer_ids": [1, 2],
                 "block_size": 4, "mask_token_id": 7, "transformer_layer_config": {{
                   "model_type": "qwen3", "vocab_size": {}, "hidden_size": {}, "head_dim": 64,
                   "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1,
                   "num_key_value_heads": 1}}}})",
                  type, is_eagle ? "eagle_" : "", kTinyVocabSize, kWidth));
  std::string header;
  std::string data;
  std::mt19937 random(1);
  const auto add = [&](const std::string& module, int rows, int columns) {
    std::normal_distribution<float> noise(rows == 1 ? 1 : 0, 0.1F);
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    for (float& value : values) value = noise(random);
    const size_t start = data.size();
    data += raw_bytes(values);
    header += fmt::format(
        R"({}"{}.weight": {{"dtype": "F32", "shape": [{}, {}], "data_offsets": [{}, {}]}})",
        header.empty() ? '{' : ',', module, rows, columns, start, data.size());
  };
  add("fc", kWidth, 2 * kWidth);
  add(is_eagle ? "layers.0.hidden_norm" : "hidden_norm", 1, kWidth);
  for (const char* norm :
       {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
    add(norm, 1, kWidth);
  }
  for (const std::string part : {"q", "k", "v"}) {
    add("layers.0.self_attn." + part + "_proj", 64, (is_eagle ? 2 : 1) * kWidth);
    add("layers.0.self_attn." + part + "_norm", 1, 64);
  }
  for (const char* module : {"layers.0.mlp.gate_proj", "layers.0.mlp.up_proj"})
    add(module, 64, kWidth);
  for (const char* module : {"layers.0.mlp.down_proj", "layers.0.self_attn.o_proj"})
    add(module, kWidth, 64);
  write_file(folder / "model.safetensors", safetensors_bytes(header + "}", data));
}

/// A tiny model of a family, and a head that taps it.
struct TinyDrafted {
  TinyDrafted(std::string_view family, const std::string& type, ThreadPool& pool) {
    const TempDir folder;
    write_file(folder / "config.json", tiny_config(family));
    write_tiny_head(folder / "head", type);
    const ModelOptions options{.random_weights = true, .identify = true};
    const auto checkpoint = open_weights(folder.path(), options);
    model = load_decoder(*checkpoint, folder.path(), options, pool, nullptr);
    head = load_speculator({folder / "head", model->config()}, folder / "head", *model, *checkpoint,
                           {.quantization = Quantization::int4}, pool);
    model->set_tap(head.get());
  }

  std::unique_ptr<Decoder> model;
  std::unique_ptr<DraftHead> head;
};

}  // namespace tokenmill
