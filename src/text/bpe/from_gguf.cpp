#include <algorithm>
#include <cmath>

#include "formats/gguf.h"
#include "text/bpe/pipeline.h"
#include "text/bpe/split_rules.h"

namespace tokenmill::bpe {
namespace {

// Values of tokenizer.ggml.token_type.
constexpr int64_t kUnknownType = 2;
constexpr int64_t kControlType = 3;
constexpr int64_t kUserDefinedType = 4;

std::optional<TokenId> gguf_token_id(const GgufFile& file, std::string_view role, TokenId size,
                                     std::optional<int64_t> usual = {}) {
  std::optional<int64_t> id = file.integer(fmt::format("tokenizer.ggml.{}_token_id", role));
  if (!id) id = usual;
  // Writers store -1, signed or not, for a token that the model lacks.
  if (!id || *id < 0 || *id >= size) return std::nullopt;
  return static_cast<TokenId>(*id);
}

StringTable read_gguf_pieces(const GgufFile& file) {
  const size_t count = file.array_size("tokenizer.ggml.tokens");
  if (count == 0) fail("tokenizer.ggml.tokens is missing or empty");
  if (count > kMaxTokens) fail("{} tokens are over the limit of {}", count, kMaxTokens);
  StringTable pieces;
  for (const std::string_view piece : file.strings("tokenizer.ggml.tokens"))
    pieces.push_back(piece);
  return pieces;
}

void read_gguf_normalizer(const GgufFile& file, bool usually_nfc, Pipeline& pipeline) {
  if (file.boolean("tokenizer.ggml.normalizer.nfc").value_or(usually_nfc)) {
    pipeline.normalizers.push_back(unicode_normalizer(true, false));
  }
}

/// Files from before May 2024 name none. A guess would give other ids than the model learned.
std::string_view gguf_split_rule_name(const GgufFile& file) {
  if (const auto name = file.string("tokenizer.ggml.pre")) return *name;
  const std::optional<std::string_view> architecture = file.string("general.architecture");
  if (architecture == "qwen2") return "qwen2";
  if (architecture == "gpt2") return "gpt-2";
  const std::vector<std::string_view> tokens = file.strings("tokenizer.ggml.tokens");
  if (tokens.size() > 128000 && tokens[128000] == "<|begin_of_text|>") return "llama-bpe";
  fail(
      "it names no splitting rule (tokenizer.ggml.pre), so its token ids would differ from the "
      "original model's; convert the model again, or use its folder");
}

void read_gguf_merges(const GgufFile& file, Pipeline& pipeline) {
  if (!file.has("tokenizer.ggml.merges")) fail("tokenizer.ggml.merges is missing");
  const std::vector<std::string_view> merges = file.strings("tokenizer.ggml.merges");
  Vocabulary& vocabulary = pipeline.rules.vocabulary;
  vocabulary = Vocabulary(read_gguf_pieces(file), merges.size());
  for (const std::string_view merge : merges) vocabulary.add_merge(merge);
  pipeline.bos = gguf_token_id(file, "bos", vocabulary.size());
  pipeline.eos = gguf_token_id(file, "eos", vocabulary.size());
}

/// Returns whether such a model starts a text with BOS when the file does not say.
bool read_byte_level(const GgufFile& file, Pipeline& pipeline) {
  const SplitRule& rule = find_split_rule(gguf_split_rule_name(file));
  read_gguf_normalizer(file, rule.nfc, pipeline);
  if (file.boolean("tokenizer.ggml.add_space_prefix").value_or(false)) {
    pipeline.pre_tokenizers.push_back(prefix_words(" ", PrependScheme::always));
  }
  for (const std::string_view pattern : rule.patterns) {
    pipeline.pre_tokenizers.push_back(split_words(Pattern::regex(pattern)));
  }
  pipeline.pre_tokenizers.push_back(spell_byte_level());
  pipeline.spelling.byte_level = true;

  read_gguf_merges(file, pipeline);
  pipeline.rules.ignore_merges = rule.ignore_merges;
  return rule.add_bos;
}

/// SentencePiece's spelling, with a list of merges.
void read_gemma4(const GgufFile& file, Pipeline& pipeline) {
  const std::string space(kMetaspace);
  pipeline.pre_tokenizers.push_back(spell_spaces(space));
  pipeline.spelling = {.byte_fallback = true, .space = space};
  read_gguf_merges(file, pipeline);
  pipeline.rules.byte_fallback = true;
}

void read_gguf_infill_tokens(const GgufFile& file, Pipeline& pipeline) {
  const auto id = [&](std::string_view role, std::string_view older_role = "") {
    const TokenId size = pipeline.rules.vocabulary.size();
    const std::optional<TokenId> token = gguf_token_id(file, role, size);
    return token || older_role.empty() ? token : gguf_token_id(file, older_role, size);
  };
  pipeline.infill = {id("fim_pre", "prefix"), id("fim_suf", "suffix"), id("fim_mid", "middle"),
                     id("fim_rep"),           id("fim_sep"),           id("fim_pad")};
}

void read_sentencepiece(const GgufFile& file, Pipeline& pipeline) {
  const std::string space(kMetaspace);
  const bool add_space = file.boolean("tokenizer.ggml.add_space_prefix").value_or(true);
  read_gguf_normalizer(file, false, pipeline);
  if (add_space) pipeline.normalizers.push_back(prepend_normalizer(space));
  pipeline.pre_tokenizers.push_back(spell_spaces(space));
  pipeline.spelling = {.byte_fallback = true, .space = space, .strip_leading_space = add_space};

  WordRules& rules = pipeline.rules;
  rules.vocabulary = Vocabulary(read_gguf_pieces(file));
  const TokenId size = rules.vocabulary.size();
  const std::vector<float> scores = file.floats("tokenizer.ggml.scores");
  rules.scores.assign(scores.begin(), scores.end());
  if (std::ssize(rules.scores) != size || std::any_of(rules.scores.begin(), rules.scores.end(),
                                                      [](double x) { return std::isnan(x); })) {
    fail("tokenizer.ggml.scores does not hold a number for each of the {} tokens", size);
  }
  rules.unknown = gguf_token_id(file, "unknown", size, 0).value_or(kNoToken);
  rules.fuse_unknown = true;
  rules.byte_fallback = true;
  pipeline.bos = gguf_token_id(file, "bos", size, 1);
  pipeline.eos = gguf_token_id(file, "eos", size, 2);
}

void read_gguf_added_tokens(const GgufFile& file, Pipeline& pipeline) {
  const Vocabulary& vocabulary = pipeline.rules.vocabulary;
  std::vector<int64_t> types = file.integers("tokenizer.ggml.token_type");
  if (!types.empty() && std::ssize(types) != vocabulary.size()) {
    fail("tokenizer.ggml.token_type has {} entries for {} tokens", types.size(), vocabulary.size());
  }
  types.resize(vocabulary.size());
  // Older converters leave these as ordinary tokens.
  for (const std::optional<TokenId> token : {pipeline.bos, pipeline.eos}) {
    if (token && vocabulary.piece(*token).starts_with('<')) types[*token] = kControlType;
  }
  // GGUF does not record that Phi-3's markers swallow the whitespace after them.
  const bool is_phi3 =
      file.string("general.architecture") == "phi3" && !pipeline.spelling.byte_level;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    const bool special = types[token] == kControlType || types[token] == kUnknownType;
    if (!special && types[token] != kUserDefinedType) continue;
    const std::string_view piece = vocabulary.piece(token);
    pipeline.added_tokens.push_back(
        {.content = std::string(piece),
         .id = token,
         .special = special,
         .rstrip = is_phi3 && piece != "<unk>" && piece != "<s>" && piece != "<|endoftext|>"});
  }
}

}  // namespace

Pipeline read_gguf_pipeline(const GgufFile& file) {
  const std::optional<std::string_view> model = file.string("tokenizer.ggml.model");
  if (!model) fail("there is no tokenizer in it (tokenizer.ggml.model is missing)");
  Pipeline pipeline;
  bool usually_adds_bos = true;
  if (*model == "gpt2") {
    usually_adds_bos = read_byte_level(file, pipeline);
  } else if (*model == "llama") {
    read_sentencepiece(file, pipeline);
  } else if (*model == "gemma4") {
    read_gemma4(file, pipeline);
  } else {
    fail("the tokenizer model '{}' is not supported, only 'gpt2', 'llama' and 'gemma4' are",
         *model);
  }
  read_gguf_infill_tokens(file, pipeline);
  read_gguf_added_tokens(file, pipeline);
  // The first files of Gemma 4 wrongly say that it takes no BOS.
  const bool adds_bos =
      *model == "gemma4" || file.boolean("tokenizer.ggml.add_bos_token").value_or(usually_adds_bos);
  const bool adds_eos = file.boolean("tokenizer.ggml.add_eos_token").value_or(false);
  for (auto* parts : {&pipeline.framing.single, &pipeline.framing.pair}) {
    if (pipeline.bos && adds_bos) parts->insert(parts->begin(), {*pipeline.bos});
    if (pipeline.eos && adds_eos) parts->push_back({*pipeline.eos});
  }
  return pipeline;
}

}  // namespace tokenmill::bpe
