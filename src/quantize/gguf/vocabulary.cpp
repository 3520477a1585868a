#include "quantize/gguf/vocabulary.h"

#include <algorithm>
#include <array>

#include "base/files.h"
#include "base/log.h"
#include "text/bpe/json_tables.h"
#include "text/bpe/pipeline.h"
#include "text/bpe/split_rules.h"

namespace tokenmill::quantize {
namespace {

enum TokenType : int32_t { normal = 1, unknown, control, user_defined, unused, single_byte };

/// GGUF only names a splitting rule. These are the distinct ones.
constexpr auto kSplitRuleNames = std::to_array<std::string_view>(
    {"gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2", "qwen35", "seed-coder", "tekken", "gpt-4o",
     "falcon", "bloom", "viking", "deepseek-llm", "deepseek-coder", "deepseek-v3", "default"});

/// Text that each of those rules splits in its own way.
constexpr std::string_view kTellingText =
    "Hello, WORLD! It's they'RE camelCase  x\t\ty \n\n  1234567 3.14 a1b22 (q=`r`);\r\n"
    "end.\n/path//\n $5+<6>^|~ ...word \u4e2d\u6587\u3002\u304b\u306a \ud55c\uae00 caf\u00e9 "
    "\u0939\u093f\u0902\u0926\u0940 \u0663\u0664 \u00bd \U0001F642\U0001F642  ";

void split_into(std::span<const bpe::PreTokenizer> steps, bpe::Word word,
                std::vector<std::string>& words) {
  if (steps.empty()) {
    words.emplace_back(word.text);
    return;
  }
  steps[0](word, [&](bpe::Word part) { split_into(steps.subspan(1), part, words); });
}

std::vector<std::string> telling_words(std::span<const bpe::Normalizer> normalizers,
                                       std::span<const bpe::PreTokenizer> steps) {
  bpe::MarkedText text{std::string(kTellingText)};
  for (const bpe::Normalizer& normalize : normalizers) normalize(text);
  std::vector<std::string> words;
  split_into(steps, {text.text, true}, words);
  return words;
}

/// The name of the rule that splits as the tokenizer does.
std::optional<std::string_view> split_rule_name(const bpe::Pipeline& pipeline) {
  const auto wanted = telling_words(pipeline.normalizers, pipeline.pre_tokenizers);
  std::optional<std::string_view> found;
  for (const std::string_view name : kSplitRuleNames) {
    const bpe::SplitRule& rule = bpe::find_split_rule(name);
    std::vector<bpe::PreTokenizer> steps;
    steps.reserve(rule.patterns.size() + 1);
    for (const std::string_view pattern : rule.patterns) {
      steps.push_back(bpe::split_words(bpe::Pattern::regex(pattern)));
    }
    steps.push_back(bpe::spell_byte_level());
    if (telling_words({}, steps) != wanted) continue;
    if (rule.ignore_merges == pipeline.rules.ignore_merges) return name;
    if (!found) found = name;
  }
  return found;
}

bool normalizes_to_nfc(const bpe::Pipeline& pipeline) {
  bpe::MarkedText text{"e\u0301"};
  for (const bpe::Normalizer& normalize : pipeline.normalizers) normalize(text);
  return text.text.ends_with("\u00e9");
}

/// As "left right", in order.
std::vector<std::string> list_merges(const bpe::JsonTables& tables) {
  std::vector<std::string> merges;
  merges.reserve(tables.merges.size() + tables.merge_parts.size() / 2);
  for (size_t i = 0; i < tables.merges.size(); ++i) merges.emplace_back(tables.merges[i]);
  for (size_t i = 0; i + 1 < tables.merge_parts.size(); i += 2) {
    merges.push_back(fmt::format("{} {}", tables.merge_parts[i], tables.merge_parts[i + 1]));
  }
  return merges;
}

/// SentencePiece merges by the score of the result, so earlier merges get higher ones.
std::vector<float> merge_scores(const bpe::Vocabulary& vocabulary, size_t merges, int size) {
  std::vector<float> scores(size, -1e9F);
  for (auto rank = static_cast<int32_t>(merges); rank-- > 0;) {
    scores[vocabulary.merge(rank).result] = static_cast<float>(-rank);
  }
  return scores;
}

void describe_merging(const bpe::Pipeline& pipeline, const std::vector<std::string>& merges,
                      int size, GgufMetadata& metadata) {
  if (pipeline.rules.algorithm != bpe::Algorithm::bpe) fail("only BPE can be written");
  metadata.set_boolean("tokenizer.ggml.normalizer.nfc", normalizes_to_nfc(pipeline));
  if (pipeline.spelling.byte_level) {
    const auto rule = split_rule_name(pipeline);
    if (!rule) fail("GGUF has no name for the way that it splits text");
    metadata.set_string("tokenizer.ggml.model", "gpt2");
    metadata.set_string("tokenizer.ggml.pre", *rule);
    metadata.set_strings("tokenizer.ggml.merges", merges);
    return;
  }
  if (!pipeline.rules.byte_fallback || pipeline.spelling.space != bpe::kMetaspace) {
    fail("GGUF holds only byte-level and SentencePiece tokenizers, and this is neither");
  }
  const auto words = telling_words(pipeline.normalizers, pipeline.pre_tokenizers);
  metadata.set_string("tokenizer.ggml.model", "llama");
  metadata.set_string("tokenizer.ggml.pre", "default");
  metadata.set_boolean("tokenizer.ggml.add_space_prefix",
                       !words.empty() && words[0].starts_with(bpe::kMetaspace));
  metadata.set_numbers("tokenizer.ggml.scores",
                       merge_scores(pipeline.rules.vocabulary, merges.size(), size));
}

std::vector<std::string> describe_tokens(const bpe::Pipeline& pipeline, int size,
                                         GgufMetadata& metadata) {
  const bpe::Vocabulary& vocabulary = pipeline.rules.vocabulary;
  std::vector<std::string> tokens(size);
  std::vector<int32_t> types(size, TokenType::normal);
  for (TokenId id = 0; id < vocabulary.size(); ++id) tokens[id] = vocabulary.piece(id);
  for (int byte = 0; pipeline.rules.byte_fallback && byte < 256; ++byte) {
    const TokenId id = vocabulary.find(bpe::byte_fallback_piece(byte));
    if (id != bpe::kNoToken) types[id] = TokenType::single_byte;
  }
  for (const bpe::AddedToken& added : pipeline.added_tokens) {
    if (added.id >= size) {
      log_warning("the token '{}' has no embedding, and is left out", added.content);
      continue;
    }
    tokens[added.id] = added.content;
    types[added.id] = added.special ? TokenType::control : TokenType::user_defined;
  }
  if (pipeline.rules.unknown != bpe::kNoToken) {
    types[pipeline.rules.unknown] = TokenType::unknown;
    metadata.set_integer("tokenizer.ggml.unknown_token_id", pipeline.rules.unknown);
  }
  for (TokenId id = 0; id < size; ++id) {
    if (!tokens[id].empty()) continue;
    tokens[id] = fmt::format("[PAD{}]", id);
    types[id] = TokenType::unused;
  }
  metadata.set_strings("tokenizer.ggml.tokens", tokens);
  metadata.set_integers("tokenizer.ggml.token_type", types);
  return tokens;
}

void describe_roles(const bpe::Pipeline& pipeline, std::span<const std::string> tokens,
                    std::span<const TokenId> end_tokens,
                    const std::map<std::string, std::string>& spellings, GgufMetadata& metadata) {
  const auto set_role = [&](std::string_view role, std::optional<int64_t> id) {
    if (!id || *id >= std::ssize(tokens)) return;
    metadata.set_integer(fmt::format("tokenizer.ggml.{}_token_id", role), *id);
  };
  std::vector<TokenId> ends;
  if (pipeline.eos) ends.push_back(*pipeline.eos);
  std::ranges::copy_if(end_tokens, std::back_inserter(ends),
                       [&](TokenId id) { return id != pipeline.eos; });
  const std::span<const Framing::Part> frame = pipeline.framing.single;
  const bool adds_bos = frame.front().token >= 0;
  const bool adds_eos = frame.back().token >= 0;
  if (frame.size() != size_t{1} + adds_bos + adds_eos ||
      (adds_eos && frame.back().token != pipeline.eos)) {
    fail("GGUF cannot describe the tokens that it puts around a text");
  }
  set_role("bos", adds_bos ? frame.front().token : pipeline.bos);
  constexpr std::array kEndRoles = {"eos", "eot", "eom"};
  for (size_t i = 0; i < std::min(ends.size(), kEndRoles.size()); ++i)
    set_role(kEndRoles[i], ends[i]);
  if (ends.size() > kEndRoles.size()) metadata.set_integers("tokenizer.ggml.eos_token_ids", ends);
  for (const auto& [variable, role] :
       {std::pair{"unk_token", "unknown"}, {"pad_token", "padding"}, {"mask_token", "mask"}}) {
    if (!spellings.contains(variable)) continue;
    set_role(role, std::ranges::find(tokens, spellings.at(variable)) - tokens.begin());
  }
  metadata.set_boolean("tokenizer.ggml.add_bos_token", adds_bos);
  metadata.set_boolean("tokenizer.ggml.add_eos_token", adds_eos);
}

}  // namespace

void describe_vocabulary(const std::filesystem::path& folder, int size,
                         std::span<const TokenId> end_tokens,
                         const std::map<std::string, std::string>& spellings,
                         GgufMetadata& metadata) {
  Tokenizer::load(folder);  // It explains a missing or damaged file.
  const std::filesystem::path file = folder / "tokenizer.json";
  const std::string text = read_file(file, SIZE_MAX);
  bpe::Pipeline pipeline = bpe::read_json_pipeline(text);
  bpe::apply_tokenizer_config(folder, pipeline);
  try {
    if (pipeline.rules.vocabulary.size() > size) {
      fail("it has {} tokens, and the model only {}", pipeline.rules.vocabulary.size(), size);
    }
    describe_merging(pipeline, list_merges(bpe::extract_json_tables(text)), size, metadata);
    describe_roles(pipeline, describe_tokens(pipeline, size, metadata), end_tokens, spellings,
                   metadata);
  } catch (const Error& error) {
    fail("{}: {}", file.string(), error.what());
  }
}

}  // namespace tokenmill::quantize
