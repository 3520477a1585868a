#include "formats/generation_config.h"

#include <algorithm>
#include <array>

#include "formats/config_rules.h"
#include "formats/gguf.h"
#include "formats/hf_config.h"

namespace tokenmill {
namespace {

struct SamplingKeys {
  std::string_view temperature, top_k, top_p, min_p, repetition_penalty;
};

/// `fields` is a JsonFields or a GgufFile.
template <typename Fields>
void read_sampling(const Fields& fields, std::string_view source, const SamplingKeys& keys,
                   GenerationConfig& config) {
  const auto read = [&](std::string_view key, double low, double high) -> std::optional<float> {
    const std::optional<double> value = fields.number(key);
    if (!value) return std::nullopt;
    return static_cast<float>(checked_range(source, key, *value, low, high));
  };
  config.temperature = read(keys.temperature, 0, 1e6);
  config.top_p = read(keys.top_p, 0, 1);
  config.min_p = read(keys.min_p, 0, 1);
  config.repetition_penalty = read(keys.repetition_penalty, 1e-6, 1e6);
  if (const auto top_k = fields.integer(keys.top_k)) {
    config.top_k = static_cast<int>(std::clamp<int64_t>(*top_k, 0, kMaxVocabSize));
  }
}

void add_eos_token(int64_t id, GenerationConfig& config) {
  // Files spell "none" as -1, also in unsigned fields.
  constexpr size_t kMaxEosTokens = 1024;
  if (id < 0 || id >= kMaxVocabSize || config.eos_tokens.size() == kMaxEosTokens) return;
  if (std::ranges::count(config.eos_tokens, id) == 0) {
    config.eos_tokens.push_back(static_cast<TokenId>(id));
  }
}

GenerationConfig generation_config_from_gguf(const GgufFile& file) {
  GenerationConfig config;
  read_sampling(file, file.path().string(),
                {"general.sampling.temp", "general.sampling.top_k", "general.sampling.top_p",
                 "general.sampling.min_p", "general.sampling.penalty_repeat"},
                config);
  for (const std::string_view key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                     "tokenizer.ggml.eom_token_id"}) {
    add_eos_token(file.integer(key).value_or(-1), config);
  }

  // Conversion keeps only one of a model's end tokens, so the rest are known by their spelling.
  constexpr std::array<std::string_view, 8> kEndMarkers = {
      "<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",
      "<|endoftext|>", "<|end|>",    "<end_of_turn>",   "<|EOT|>"};
  constexpr int64_t kControlToken = 3;
  constexpr int64_t kUserDefinedToken = 4;  // In older files of Gemma and Phi-3.
  const std::vector<std::string_view> tokens = file.strings("tokenizer.ggml.tokens");
  const std::vector<int64_t> types = file.integers("tokenizer.ggml.token_type");
  for (int64_t id = 0; id < std::min(std::ssize(tokens), std::ssize(types)); ++id) {
    const bool is_marker = types[id] == kControlToken || types[id] == kUserDefinedToken;
    if (is_marker && std::ranges::count(kEndMarkers, tokens[id]) != 0) {
      add_eos_token(id, config);
    }
  }
  return config;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& path) {
  if (is_gguf(path)) return generation_config_from_gguf(GgufFile(path));

  GenerationConfig config;
  const auto add_eos_tokens = [&](const JsonFields& fields) {
    for (const int64_t id : fields.integers("eos_token_id")) add_eos_token(id, config);
  };
  const JsonFields model = JsonFields::read(find_config_json(path));
  // Models older than generation_config.json keep the same keys in config.json.
  const std::filesystem::path own_file = path / "generation_config.json";
  const JsonFields generation =
      std::filesystem::exists(own_file) ? JsonFields::read(own_file) : model;
  read_sampling(generation, generation.source(),
                {"temperature", "top_k", "top_p", "min_p", "repetition_penalty"}, config);
  add_eos_tokens(generation);
  add_eos_tokens(model);
  add_eos_tokens(model.object("text_config").value_or(model));
  return config;
}

}  // namespace tokenmill
