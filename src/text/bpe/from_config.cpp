#include <charconv>
#include <map>

#include "base/json_member.h"
#include "text/bpe/json_access.h"
#include "text/bpe/pipeline.h"

// As in transformers 5, add_bos_token and add_eos_token are not read: beside a tokenizer.json, its
// post-processor decides.
namespace tokenmill::bpe {
namespace {

Json read_optional_json(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read_json_file(path) : Json();
}

TokenId parse_token_id(const std::string& text) {
  uint64_t id = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  return to_token_id(error == std::errc() && *end == '\0' ? Json(id) : Json(text));
}

void apply_settings(const Json& config, const Json& older_names, Pipeline& pipeline) {
  std::vector<AddedToken>& tokens = pipeline.added_tokens;
  const Vocabulary& vocabulary = pipeline.rules.vocabulary;
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < tokens.size(); ++i) places[tokens[i].content] = i;
  // The token that is spelled the same, or failing that a new one.
  const auto find_or_add = [&](const AddedToken& token) -> AddedToken& {
    const auto [place, is_new] = places.emplace(token.content, tokens.size());
    return is_new ? tokens.emplace_back(token) : tokens[place->second];
  };

  for (const auto& entry : field(config, "added_tokens_decoder").items()) {
    AddedToken token = to_added_token(entry.value(), parse_token_id(entry.key()), vocabulary);
    AddedToken& known = find_or_add(token);
    token.id = known.id;
    known = std::move(token);
  }

  // The id of the token that a setting such as eos_token names. One that only the vocabulary has
  // becomes a special token.
  const auto declare_special = [&](const Json& name) -> std::optional<TokenId> {
    if (!name.is_string() && !name.is_object()) return std::nullopt;
    Json entry = name.is_object() ? name : Json{{"content", name}};
    entry["special"] = true;
    const AddedToken token = to_added_token(entry, kNoToken, vocabulary);
    if (token.id == kNoToken && !places.contains(token.content)) return std::nullopt;
    return find_or_add(token).id;
  };
  const auto setting = [&](const char* key) -> const Json& {
    return field(older_names.contains(key) ? older_names : config, key);
  };
  pipeline.bos = declare_special(setting("bos_token"));
  pipeline.eos = declare_special(setting("eos_token"));
  for (const char* key : {"unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    declare_special(setting(key));
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& entry : setting(key)) declare_special(entry);
  }
}

/// transformers takes only the vocabulary of these classes from tokenizer.json, and builds the
/// other steps itself.
void apply_class(const Json& config, Pipeline& pipeline) {
  std::string_view name = json_text(config, "tokenizer_class");
  if (name.ends_with("Fast")) name.remove_suffix(4);
  const Algorithm algorithm = pipeline.rules.algorithm;
  if (name == "BertTokenizer" && algorithm == Algorithm::word_piece) {
    const bool lowercase = flag_field(config, "do_lower_case", true);
    pipeline.normalizers = {
        bert_normalizer({true, flag_field(config, "tokenize_chinese_chars", true),
                         flag_field(config, "strip_accents", lowercase), lowercase})};
    pipeline.pre_tokenizers = {split_at_whitespace(), split_at_punctuation()};
  } else if (name == "XLMRobertaTokenizer" && algorithm == Algorithm::unigram) {
    const bool adds_space = flag_field(config, "add_prefix_space", true);
    pipeline.normalizers.assign(pipeline.charsmap ? 1 : 0, pipeline.charsmap);
    pipeline.pre_tokenizers = {split_at_whitespace()};
    add_metaspace(std::string(kMetaspace),
                  adds_space ? PrependScheme::always : PrependScheme::never, true,
                  pipeline.pre_tokenizers);
  }
}

}  // namespace

void apply_tokenizer_config(const std::filesystem::path& folder, Pipeline& pipeline) {
  const Json config = read_optional_json(folder / "tokenizer_config.json");
  const Json older_names = config.contains("added_tokens_decoder")
                               ? Json()
                               : read_optional_json(folder / "special_tokens_map.json");
  try {
    apply_settings(config, older_names, pipeline);
    apply_class(config, pipeline);
  } catch (const Error& error) {
    fail("in the tokenizer_config.json beside it, {}", error.what());
  }
}

}  // namespace tokenmill::bpe
