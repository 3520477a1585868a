#include "model/draft/mtp_weights.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "formats/config_rules.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/gguf_model.h"
#include "model/checkpoint/hf_config.h"

namespace tokenmill {
namespace {

/// One block like the model's last attention layer, with the feed-forward layer of most others.
ModelConfig one_block_of(ModelConfig config) {
  LayerSpec spec;
  for (int layer = 0; layer < config.layers; ++layer) {
    if (config.layer(layer).mixer == TokenMixer::attention) spec.rope = config.layer(layer).rope;
  }
  spec.experts = config.experts.count > 0;
  config.layers = 1;
  config.layer_specs = {spec};
  config.recurrent = {};
  return config;
}

TensorRule stored_less_one(std::string_view stored, std::string_view module) {
  TensorRule rule = norms_stored_less_one({module})[0];
  rule.stored = stored;
  return rule;
}

}  // namespace

MtpWeights::MtpWeights(const std::filesystem::path& path)
    : path_(path), files_(path), model_(read_model_config(path)), config_(one_block_of(model_)) {
  if (files_.gguf() != nullptr) {
    exists_ = adopt(gguf_layout(model_),
                    {{"blk.0.nextn.enorm", {"enorm"}},
                     {"blk.0.nextn.hnorm", {"hnorm"}},
                     {"blk.0.nextn.eh_proj", {"eh_proj"}},
                     {"blk.0.nextn.shared_head_norm", {"norm"}},
                     {"post_attention_norm", {"post_attention_layernorm"}}},
                    true);
    return;
  }
  TensorLayout layout = safetensors_layout(model_);
  // DeepSeek and GLM.
  exists_ = adopt(layout,
                  {{"layers.0.enorm", {"enorm"}},
                   {"layers.0.hnorm", {"hnorm"}},
                   {"layers.0.eh_proj", {"eh_proj"}},
                   {"layers.0.shared_head.norm", {"norm"}}},
                  true);
  // Qwen.
  layout.model_prefixes = {"mtp.", "model.mtp.", "language_model.mtp."};
  exists_ = exists_ || adopt(layout,
                             {stored_less_one("pre_fc_norm_embedding", "enorm"),
                              stored_less_one("pre_fc_norm_hidden", "hnorm"),
                              {"fc", {"eh_proj"}}},
                             false);
  if (exists_) return;
  // Nemotron, whose attention and experts are a layer each.
  const LayerSpec whole = config_.layer_specs[0];
  config_.layers = 2;
  config_.layer_specs = {{.rope = whole.rope, .feed_forward = false},
                         {.mixer = TokenMixer::none, .rope = whole.rope, .experts = whole.experts}};
  exists_ = adopt(layout,
                  {{"layers.0.enorm", {"enorm"}},
                   {"layers.0.hnorm", {"hnorm"}},
                   {"layers.0.eh_proj", {"eh_proj"}},
                   {"layers.1.final_layernorm", {"norm"}}},
                  false);
}

/// Tries one way of naming the tensors. `rules` come before the layout's own.
bool MtpWeights::adopt(TensorLayout layout, std::vector<TensorRule> rules,
                       bool follows_last_layer) {
  layout.rules.insert(layout.rules.begin(), rules.begin(), rules.end());
  layout_ = std::move(layout);
  first_layer_ = follows_last_layer ? model_.layers : 0;
  return find_tensor(layout_, config_, std::bind_front(&MtpWeights::stored, this), "enorm.weight",
                     1, config_.hidden_size)
      .has_value();
}

bool MtpWeights::fits(const ModelConfig& target) const {
  return model_.vocab_size == target.vocab_size && model_.hidden_size == target.hidden_size &&
         model_.layers == target.layers && model_.heads == target.heads;
}

std::optional<Tensor> MtpWeights::stored(std::string name, int64_t rows, int64_t columns) const {
  const std::string first = fmt::format("{}0.", layout_.layer_prefix);
  if (const size_t at = name.find(first); at != std::string::npos) {
    name.replace(at, first.size(), fmt::format("{}{}.", layout_.layer_prefix, first_layer_));
  }
  if (files_.folder() != nullptr) {
    return files_.folder()->tensor(name, config_.quantization, rows, columns);
  }
  if (files_.find(name.substr(0, name.rfind('.')) + ".scale")) {
    fail_unsupported(path_.string(), "an MTP layer whose matrices have scales of their own");
  }
  return files_.find(name);
}

Tensor MtpWeights::tensor(const std::string& name, int64_t rows, int64_t columns) const {
  const std::optional<Tensor> found = find_tensor(
      layout_, config_, std::bind_front(&MtpWeights::stored, this), name, rows, columns);
  if (!found) fail("the MTP layer of {} has no tensor '{}'", path_.string(), name);
  return *found;
}

}  // namespace tokenmill
