#include <algorithm>

#include "base/base64.h"
#include "text/bpe/json_access.h"
#include "text/bpe/json_tables.h"
#include "text/bpe/pipeline.h"

namespace tokenmill::bpe {
namespace {

/// Each pre-tokenizer is a few frames of stack.
constexpr size_t kMaxSteps = 64;

/// Calls `read(step, type, target)` with each step of a stage, its Sequences flattened. `read`
/// returns whether it knows the step.
void read_stage(const Json& root, const char* stage, const char* list_key, auto read,
                auto& target) {
  size_t count = 0;
  const std::function<void(const Json&)> visit = [&](const Json& step) {
    if (step.is_null()) return;
    const std::string& type = text_field(step, "type");
    if (type == "Sequence") {
      for (const Json& inner : list_field(step, list_key)) visit(inner);
      return;
    }
    if (++count > kMaxSteps) fail("the {} has more than {} steps", stage, kMaxSteps);
    if (!read(step, type, target)) fail("the {} '{}' is not supported", stage, type);
  };
  visit(field(root, stage));
}

Pattern pattern_field(const Json& step) {
  const Json& pattern = field(step, "pattern");
  return pattern.contains("Regex") ? Pattern::regex(text_field(pattern, "Regex"))
                                   : Pattern::literal(text_field(pattern, "String"));
}

SplitBehavior behavior_field(const Json& step) {
  if (field(step, "behavior").is_null()) return SplitBehavior::isolated;
  const std::string& name = text_field(step, "behavior");
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  fail("the split behavior '{}' is not supported", name);
}

PrependScheme prepend_scheme_field(const Json& step) {
  if (!flag_field(step, "add_prefix_space", true)) return PrependScheme::never;
  if (field(step, "prepend_scheme").is_null()) return PrependScheme::always;
  const std::string& name = text_field(step, "prepend_scheme");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  fail("the prepend scheme '{}' is not supported", name);
}

bool read_normalizer(const Json& step, const std::string& type, Pipeline& pipeline) {
  std::vector<Normalizer>& out = pipeline.normalizers;
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    out.push_back(unicode_normalizer(type.back() == 'C', type[2] == 'K'));
  } else if (type == "Prepend") {
    out.push_back(prepend_normalizer(text_field(step, "prepend")));
  } else if (type == "Replace") {
    out.push_back(replace_normalizer(pattern_field(step), text_field(step, "content")));
  } else if (type == "Strip") {
    out.push_back(
        strip_normalizer(flag_field(step, "strip_left"), flag_field(step, "strip_right")));
  } else if (type == "Lowercase") {
    out.push_back(lowercase_normalizer());
  } else if (type == "BertNormalizer") {
    const bool lowercase = flag_field(step, "lowercase", true);
    out.push_back(bert_normalizer({flag_field(step, "clean_text", true),
                                   flag_field(step, "handle_chinese_chars", true),
                                   flag_field(step, "strip_accents", lowercase), lowercase}));
  } else if (type == "Precompiled") {
    const std::optional<std::string> bytes =
        decode_base64(text_field(step, "precompiled_charsmap"));
    if (!bytes) fail("'precompiled_charsmap' is not base64");
    pipeline.charsmap = out.emplace_back(charsmap_normalizer(*bytes));
  } else {
    return false;
  }
  return true;
}

bool read_pre_tokenizer(const Json& step, const std::string& type, std::vector<PreTokenizer>& out) {
  if (type == "Split") {
    out.push_back(
        split_words(pattern_field(step), behavior_field(step), flag_field(step, "invert")));
  } else if (type == "ByteLevel") {
    if (flag_field(step, "add_prefix_space"))
      out.push_back(prefix_words(" ", PrependScheme::always));
    if (flag_field(step, "use_regex", true))
      out.push_back(split_words(Pattern::regex(kGpt2Pattern)));
    out.push_back(spell_byte_level());
  } else if (type == "Metaspace") {
    const std::string& space = text_field(step, "replacement");
    if (space.empty()) fail("Metaspace has an empty replacement");
    add_metaspace(space, prepend_scheme_field(step), flag_field(step, "split", true), out);
  } else if (type == "Digits") {
    // In `tokenizers` this step alone knows the numbers of Unicode 17.
    out.push_back(split_words(Pattern::regex(R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])"),
                              flag_field(step, "individual_digits") ? SplitBehavior::isolated
                                                                    : SplitBehavior::contiguous));
  } else if (type == "Punctuation") {
    out.push_back(split_at_punctuation(behavior_field(step)));
  } else if (type == "WhitespaceSplit") {
    out.push_back(split_at_whitespace());
  } else if (type == "BertPreTokenizer") {
    out.insert(out.end(), {split_at_whitespace(), split_at_punctuation()});
  } else {
    return false;
  }
  return true;
}

bool read_decoder(const Json& step, const std::string& type, Spelling& spelling) {
  if (type == "ByteLevel") {
    spelling.byte_level = true;
  } else if (type == "ByteFallback") {
    spelling.byte_fallback = true;
  } else if (type == "WordPiece") {
    spelling = word_piece_spelling(text_field(step, "prefix"), flag_field(step, "cleanup", true));
  } else if (type == "Metaspace") {
    spelling.space = text_field(step, "replacement");
    spelling.strip_leading_space = prepend_scheme_field(step) != PrependScheme::never;
  } else if (type == "Replace" && text_field(step, "content") == " ") {
    spelling.space = text_field(field(step, "pattern"), "String");
  } else if (type == "Strip" && text_field(step, "content") == " " && field(step, "stop") == 0) {
    spelling.strip_leading_space = field(step, "start") == 1;
    return spelling.strip_leading_space || field(step, "start") == 0;
  } else {
    return type == "Fuse";
  }
  return true;
}

std::vector<Framing::Part> read_template(const Json& step, const char* key) {
  std::vector<Framing::Part> parts;
  for (const Json& entry : list_field(step, key)) {
    const bool is_text = entry.contains("Sequence");
    const Json& part = field(entry, is_text ? "Sequence" : "SpecialToken");
    const std::string& name = text_field(part, "id");
    const Json& type = field(part, "type_id");
    if (!type.is_null() && (!type.is_number_unsigned() || type.get<uint64_t>() > UINT8_MAX)) {
      fail("'type_id' must be a number from 0 to {}", UINT8_MAX);
    }
    const uint8_t type_id = type.is_null() ? 0 : type.get<uint8_t>();
    if (is_text) {
      parts.push_back({name == "B" ? Framing::kSecondText : Framing::kFirstText, type_id});
      continue;
    }
    const Json& ids = list_field(field(field(step, "special_tokens"), name.c_str()), "ids");
    if (ids.is_null()) fail("the post-processor does not define its token '{}'", name);
    for (const Json& id : ids) parts.push_back({to_token_id(id), type_id});
  }
  return parts;
}

bool read_post_processor(const Json& step, const std::string& type, Framing& framing) {
  const auto id_of = [&](const char* key) {
    const Json& pair = list_field(step, key);
    if (pair.size() != 2) fail("'{}' must be a token and its id", key);
    return to_token_id(pair[1]);
  };
  Framing outer;
  if (type == "TemplateProcessing") {
    outer = {read_template(step, "single"), read_template(step, "pair")};
  } else if (type == "BertProcessing") {
    outer = bert_framing(id_of("cls"), id_of("sep"));
  } else if (type == "RobertaProcessing") {
    outer = roberta_framing(id_of("cls"), id_of("sep"));
  } else {
    return type == "ByteLevel";  // It changes only offsets.
  }
  // A later step goes around what the earlier ones made.
  const auto text = std::ranges::find(outer.single, Framing::kFirstText, &Framing::Part::token);
  if (text == outer.single.end()) fail("the post-processor leaves the text out");
  if (framing.single_size() > 0) {
    outer.single.insert(outer.single.erase(text), framing.single.begin(), framing.single.end());
  }
  framing = std::move(outer);
  return true;
}

/// Older files do not name it.
Algorithm algorithm_of(const Json& model) {
  if (field(model, "type").is_null()) {
    if (model.contains("merges")) return Algorithm::bpe;
    if (field(model, "vocab").is_array()) return Algorithm::unigram;
    return model.contains("max_input_chars_per_word") ? Algorithm::word_piece : Algorithm::bpe;
  }
  const std::string& type = text_field(model, "type");
  if (type == "BPE") return Algorithm::bpe;
  if (type == "WordPiece") return Algorithm::word_piece;
  if (type == "Unigram") return Algorithm::unigram;
  fail("the tokenizer model '{}' is not supported, only BPE, WordPiece and Unigram are", type);
}

void check_bpe_settings(const Json& model) {
  if (!field(model, "merges").is_array()) fail("model.merges is missing");
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = field(model, key);
    const bool unused =
        value.is_string() ? text_field(model, key).empty() : value.is_null() || value == 0;
    if (!unused) fail("BPE with '{}' is not supported", key);
  }
}

WordRules read_word_rules(const Json& model, JsonTables& tables) {
  const Algorithm algorithm = algorithm_of(model);
  if (algorithm == Algorithm::bpe) check_bpe_settings(model);
  WordRules rules{.algorithm = algorithm,
                  .vocabulary = tables.take_vocabulary(),
                  .fuse_unknown = flag_field(model, "fuse_unk"),
                  .byte_fallback = flag_field(model, "byte_fallback"),
                  .ignore_merges = flag_field(model, "ignore_merges")};
  if (!field(model, "unk_token").is_null()) {
    rules.unknown = rules.vocabulary.find(text_field(model, "unk_token"));
  }
  if (algorithm == Algorithm::word_piece) {
    rules.continuation = text_field(model, "continuing_subword_prefix");
    const Json& longest = field(model, "max_input_chars_per_word");
    if (!longest.is_number_unsigned()) fail("'max_input_chars_per_word' must be a count");
    rules.max_word_characters = longest.get<size_t>();
  } else if (algorithm == Algorithm::unigram) {
    rules.scores = std::move(tables.scores);
    if (std::ssize(rules.scores) != rules.vocabulary.size())
      fail("Unigram's model.vocab must list each token with its score");
    if (const Json& id = field(model, "unk_id"); !id.is_null()) rules.unknown = to_token_id(id);
    if (rules.unknown >= rules.vocabulary.size()) fail("'unk_id' is not in the vocabulary");
  }
  return rules;
}

}  // namespace

Pipeline read_json_pipeline(std::string_view text) {
  JsonTables tables = extract_json_tables(text);
  const Json root = parse_json(tables.rest, "tokenizer.json");
  Pipeline pipeline{.rules = read_word_rules(field(root, "model"), tables)};
  for (const Json& entry : list_field(root, "added_tokens")) {
    pipeline.added_tokens.push_back(
        to_added_token(entry, to_token_id(field(entry, "id")), pipeline.rules.vocabulary));
  }

  read_stage(root, "normalizer", "normalizers", read_normalizer, pipeline);
  read_stage(root, "pre_tokenizer", "pretokenizers", read_pre_tokenizer, pipeline.pre_tokenizers);
  read_stage(root, "post_processor", "processors", read_post_processor, pipeline.framing);
  read_stage(root, "decoder", "decoders", read_decoder, pipeline.spelling);
  if (field(root, "decoder").is_null()) {  // Then undo what the pre-tokenizer does.
    const auto undo = [](const Json& step, const std::string& type, Spelling& spelling) {
      read_decoder(step, type, spelling);
      return true;
    };
    read_stage(root, "pre_tokenizer", "pretokenizers", undo, pipeline.spelling);
    pipeline.spelling.byte_fallback = pipeline.rules.byte_fallback;
    if (pipeline.rules.algorithm == Algorithm::word_piece) {
      pipeline.spelling = word_piece_spelling(pipeline.rules.continuation);
    }
  }
  return pipeline;
}

}  // namespace tokenmill::bpe
