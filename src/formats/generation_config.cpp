#include "formats/generation_config.h"

#include <algorithm>
#include <array>

#include "formats/config_rules.h"
#include "formats/gguf.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"

namespace tokenmill {
namespace {

struct SamplingKeys {
  std::string_view temperature, top_k, top_p, min_p, repetition_penalty, suppressed_tokens;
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
  for (const int64_t id : fields.integers(keys.suppressed_tokens)) {
    if (id >= 0 && id < kMaxVocabSize) config.suppressed_tokens.push_back(static_cast<TokenId>(id));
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

/// Conversion keeps only one of a model's end tokens, so the rest are known by their spelling.
void add_gguf_end_markers(const GgufFile& file, GenerationConfig& config) {
  // Older files of Gemma and Phi-3 call these user-defined.
  constexpr auto kTurnEnds = std::to_array<std::string_view>(
      {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>",
       "<end_of_turn>", "<|EOT|>", "<eos>", "<｜end▁of▁sentence｜>"});
  // These must be control tokens: to Gemma and Qwen, </s> is an HTML tag.
  constexpr auto kOtherEnds = std::to_array<std::string_view>(
      {"</s>", "<|eot|>", "<EOT>", "_<EOT>", "▁<EOT>", "[EOT]", "[EOS]", "<end_of_utterance>",
       "<turn|>", "<|tool_response>", "[e~[", "<|ifm|im_end|>", "<|return|>", "<|call|>",
       "<|calls|>", "<|flush|>",
       // Padding, and the start of another file or repository, end a completion of code.
       "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|fim_repo|>", "<|repo_name|>",
       "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>"});
  constexpr int64_t kControlToken = 3;
  constexpr int64_t kUserDefinedToken = 4;
  const std::vector<std::string_view> tokens = file.strings("tokenizer.ggml.tokens");
  const std::vector<int64_t> types = file.integers("tokenizer.ggml.token_type");
  const auto has = [](const auto& list, std::string_view token) {
    return std::ranges::find(list, token) != list.end();
  };
  // In the Harmony format, <|end|> only parts the messages of one turn.
  const bool is_harmony = (has(tokens, "<|return|>") && has(tokens, "<|call|>")) ||
                          (has(tokens, "<|flush|>") && has(tokens, "<|calls|>"));
  // The folders of Phi-3 and 3.5 list <|assistant|> too. Those of Phi-4 do not.
  const bool is_phi3 = file.string("general.architecture") == "phi3" &&
                       file.string("tokenizer.ggml.model") == "llama";
  for (int64_t id = 0; id < std::min(std::ssize(tokens), std::ssize(types)); ++id) {
    const std::string_view token = tokens[id];
    if (types[id] != kControlToken && types[id] != kUserDefinedToken) continue;
    if (is_harmony && token == "<|end|>") continue;
    if (has(kTurnEnds, token) || (is_phi3 && token == "<|assistant|>") ||
        (types[id] == kControlToken && has(kOtherEnds, token))) {
      add_eos_token(id, config);
    }
  }
}

GenerationConfig generation_config_from_gguf(const GgufFile& file) {
  GenerationConfig config;
  read_sampling(file, file.path().string(),
                {"general.sampling.temp", "general.sampling.top_k", "general.sampling.top_p",
                 "general.sampling.min_p", "general.sampling.penalty_repeat",
                 "tokenizer.ggml.suppress_tokens"},
                config);
  for (const char* role : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    const std::string key = std::string("tokenizer.ggml.") + role + "_token_id";
    add_eos_token(file.integer(key).value_or(-1), config);
  }
  for (const int64_t id : file.integers("tokenizer.ggml.eos_token_ids")) add_eos_token(id, config);
  add_gguf_end_markers(file, config);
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
                {"temperature", "top_k", "top_p", "min_p", "repetition_penalty", "suppress_tokens"},
                config);
  add_eos_tokens(generation);
  add_eos_tokens(model);
  add_eos_tokens(model.object("text_config").value_or(model));
  return config;
}

}  // namespace tokenmill
