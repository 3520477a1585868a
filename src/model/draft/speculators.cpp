#include "model/draft/speculators.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "formats/damage.h"
#include "formats/tensor_views.h"
#include "model/families/family.h"

namespace tokenmill {
namespace {

constexpr size_t kMostTappedLayers = 32;
constexpr const char* kHeadEmbeddings = "embed_tokens.weight";

/// Llama's or Qwen3's layers, with windows and a partial RoPE in either.
ModelConfig read_head_layers(const JsonFields& fields, bool is_dflash) {
  const std::optional<JsonFields> given = fields.object("transformer_layer_config");
  if (!given) fail("{}: transformer_layer_config is missing", fields.source());
  ModelConfig config;
  config.architecture = given->string("model_type").value_or(is_dflash ? "qwen3" : "llama");
  if (config.architecture != "llama" && config.architecture != "qwen3") {
    fail_unsupported(fields.source(), "a head with layers of " + quoted_name(config.architecture));
  }
  const JsonFields settings = given->with_defaults(find_family("", config.architecture).defaults);
  read_dense_shape(settings, config);
  apply_rope(read_rope(settings, config), settings.source(), config);
  read_attention_bias(settings, config);
  read_windows(settings, config, [](int) { return false; });
  config.qk_norm = is_dflash || config.architecture == "qwen3";
  config.mlp_bias = !config.qk_norm && settings.boolean("mlp_bias").value_or(false);
  return config;
}

std::vector<int> read_tapped_layers(const JsonFields& fields, bool is_dflash, int target_layers) {
  const char* key = is_dflash ? "aux_hidden_state_layer_ids" : "eagle_aux_hidden_state_layer_ids";
  std::vector<int64_t> ids = fields.integers(key);
  if (ids.empty() && is_dflash) fail("{}: {} is missing", fields.source(), key);
  if (ids.empty()) ids = {2, target_layers / 2, target_layers - 3};
  if (ids.size() > kMostTappedLayers) {
    fail("{}: {} may have {} entries", fields.source(), key, kMostTappedLayers);
  }
  std::ranges::sort(ids);
  std::vector<int> tapped;
  for (const int64_t id : ids) {
    if (id < 0 || id > target_layers) {
      fail<UsageError>("{}: the head reads layer {}, and the model has {} layers", fields.source(),
                       id, target_layers);
    }
    tapped.push_back(static_cast<int>(id));
  }
  return tapped;
}

/// "d2t" holds what to add to each output's number.
std::vector<TokenId> read_target_tokens(const WeightFiles& files, const SpeculatorConfig& config) {
  const std::string& source = config.fields.source();
  const std::optional<StoredArray> offsets = files.folder()->array("d2t");
  if (!offsets) fail("{}: the head's vocabulary is trimmed, but it has no tensor 'd2t'", source);
  offsets->require_type({"I64"});
  if (offsets->rows * offsets->columns != config.draft_vocab_size) {
    fail("{}: tensor 'd2t' does not have draft_vocab_size entries", source);
  }
  std::vector<TokenId> tokens(config.draft_vocab_size);
  for (int i = 0; i < config.draft_vocab_size; ++i) {
    int64_t offset = 0;
    std::memcpy(&offset, &offsets->bytes[i * sizeof(offset)], sizeof(offset));
    if (offset < -i || offset >= config.layers.vocab_size - i) {
      fail("{}: tensor 'd2t' leads outside the vocabulary at entry {}", source, i);
    }
    tokens[i] = static_cast<TokenId>(i + offset);
  }
  return tokens;
}

/// Whether a sample of rows agree but for quantization.
bool is_copy_of(const Tensor& copy, const Tensor& original) {
  constexpr int kSampledRows = 16;
  constexpr double kSquaredError = 0.03;
  double difference = 0;
  double size = 0;
  for (int64_t i = 0; i < kSampledRows; ++i) {
    const int64_t row = original.rows * i / kSampledRows;
    const std::vector<float> ours = tensor_values(slice_rows(copy, row, 1));
    const std::vector<float> theirs = tensor_values(slice_rows(original, row, 1));
    for (size_t k = 0; k < ours.size(); ++k) {
      difference += (ours[k] - theirs[k]) * (ours[k] - theirs[k]);
      size += theirs[k] * theirs[k];
    }
  }
  return difference <= kSquaredError * size;
}

}  // namespace

std::string speculator_type(const std::filesystem::path& path) {
  if (is_gguf(path)) return {};
  return JsonFields::read(find_config_json(path)).string("speculators_model_type").value_or("");
}

SpeculatorConfig::SpeculatorConfig(const std::filesystem::path& folder, const ModelConfig& target)
    : fields(JsonFields::read(find_config_json(folder))) {
  const std::string type = fields.string("speculators_model_type").value_or("");
  is_dflash = type == "dflash";
  if (!is_dflash && type != "eagle3") {
    fail<UsageError>("{}: draft heads of the type {} are not supported (supported: eagle3, dflash)",
                     fields.source(), quoted_name(type));
  }
  layers = read_head_layers(fields, is_dflash);
  const auto require_same = [&](std::string_view what, int64_t heads, int64_t models) {
    if (heads == models) return;
    fail<UsageError>("{}: the head was trained for a {} of {}, and the model's is {}",
                     fields.source(), what, heads, models);
  };
  require_same("hidden size", fields.integer("target_hidden_size").value_or(layers.hidden_size),
               target.hidden_size);
  require_same("vocabulary size", layers.vocab_size, target.vocab_size);
  tapped = read_tapped_layers(fields, is_dflash, target.layers);
  draft_vocab_size = read_size(fields, "draft_vocab_size", layers.vocab_size, layers.vocab_size);
}

SpeculatorWeights::SpeculatorWeights(const std::filesystem::path& folder,
                                     const SpeculatorConfig& config, const Checkpoint& target)
    : files_(folder), layers_(config.layers) {
  const int vocabulary = config.layers.vocab_size;
  const int width = config.layers.hidden_size;
  const bool can_share = width == target.config().hidden_size;
  // Most files carry a frozen copy of the embeddings, which would be their largest part.
  tables.embeddings = !can_share || config.fields.boolean("embed_requires_grad").value_or(false) ||
                      (files_.find(kHeadEmbeddings) &&
                       !is_copy_of(tensor(kHeadEmbeddings, vocabulary, width),
                                   target.tensor("model.embed_tokens.weight", vocabulary, width)));
  if (config.draft_vocab_size < vocabulary)
    tables.target_tokens = read_target_tokens(files_, config);
  tables.head = !can_share || !tables.target_tokens.empty() || files_.find("lm_head.weight");
  const auto inputs = static_cast<int64_t>(config.tapped.size()) * target.config().hidden_size;
  const std::span<const std::byte> sample = tensor("fc.weight", width, inputs).row(0);
  identity = fmt::format("head {:016x}", XXH3_64bits(sample.data(), sample.size()));
}

Tensor SpeculatorWeights::tensor(const std::string& name, int64_t rows, int64_t columns) const {
  return files_.declared({}, layers_, name, rows, columns);
}

std::unique_ptr<DraftHead> load_speculator(const SpeculatorConfig& config,
                                           const std::filesystem::path& folder, Decoder& target,
                                           const Checkpoint& checkpoint,
                                           const ModelOptions& options, ThreadPool& pool) {
  const SpeculatorWeights weights(folder, config, checkpoint);
  const auto load = config.is_dflash ? load_dflash_head : load_eagle3_head;
  std::unique_ptr<DraftHead> head = load(config, weights, target, options, pool);
  head->state_identity = weights.identity;
  return head;
}

}  // namespace tokenmill
