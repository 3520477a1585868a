#include "text/tokenizer.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "text/bpe/pipeline.h"
#include "text/bpe/split_rules.h"
#include "text/detokenizer.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;
using Tokens = std::vector<TokenId>;

// The ids below 256 are bytes.
constexpr TokenId kEnd = 300;
constexpr TokenId kThink = 301;
constexpr TokenId kNormalizedEnd = 302;

std::shared_ptr<const Tokenizer> toy_tokenizer(Pipeline pipeline,
                                               const std::vector<std::string>& merges,
                                               StringTable pieces) {
  for (std::string joined : merges) pieces.push_back(joined.erase(joined.find(' '), 1));
  pipeline.rules.vocabulary = Vocabulary(std::move(pieces), merges.size());
  for (const std::string& merge : merges) pipeline.rules.vocabulary.add_merge(merge);
  pipeline.added_tokens = {
      {"<|end|>", kEnd, true},
      {"<think>", kThink},
      {.content = "</s>", .id = kNormalizedEnd, .special = true, .normalized = true}};
  return make_tokenizer(std::move(pipeline));
}

std::shared_ptr<const Tokenizer> byte_level_toy(std::string_view rule = "llama3",
                                                bool nfc = false) {
  StringTable pieces;
  for (int byte = 0; byte < 256; ++byte) pieces.push_back(to_byte_level(std::string(1, byte)));
  Pipeline pipeline{.spelling = {.byte_level = true}};
  if (nfc) pipeline.normalizers = {unicode_normalizer(true, false)};
  for (const std::string_view pattern : find_split_rule(rule).patterns) {
    pipeline.pre_tokenizers.push_back(split_words(Pattern::regex(pattern)));
  }
  pipeline.pre_tokenizers.push_back(spell_byte_level());
  return toy_tokenizer(std::move(pipeline), {"A A", "AA AA", "Ġ Ġ", "Ċ Ċ", "Ġ a", "â Ĥ"}, pieces);
}

std::shared_ptr<const Tokenizer> sentencepiece_toy() {
  StringTable pieces;
  for (int byte = 0; byte < 256; ++byte) pieces.push_back(byte_fallback_piece(byte));
  for (const char* piece : {"▁", "a", "A"}) pieces.push_back(piece);
  Pipeline pipeline{
      .normalizers = {prepend_normalizer("▁"), replace_normalizer(Pattern::literal(" "), "▁")},
      .rules = {.byte_fallback = true},
      .spelling = {.byte_fallback = true, .space = "▁", .strip_leading_space = true}};
  return toy_tokenizer(std::move(pipeline), {"▁ a", "A A", "▁ ▁"}, pieces);
}

rc::Gen<std::string> any_text() {
  const auto part = rc::gen::oneOf(
      rc::gen::element<std::string>("A", "a", " ", "\n", "€", "😀", "<|", "end|>", "<think>"),
      rc::gen::map(rc::gen::arbitrary<char>(), [](char byte) { return std::string(1, byte); }));
  return rc::gen::map(rc::gen::container<std::vector<std::string>>(part), [](const auto& parts) {
    std::string text;
    for (const std::string& next : parts) text += next;
    return text;
  });
}

TEST(Tokenizer, DecodingUndoesEncoding) {
  const auto bytes = byte_level_toy();
  const auto pieces = sentencepiece_toy();
  EXPECT_TRUE(rc::check([&] {
    const std::string text = *any_text();
    RC_ASSERT(bytes->decode(bytes->encode(text), false) == to_valid_utf8(text));
    // SentencePiece puts a space after each added token.
    const std::string plain = text.substr(0, text.find("<think>"));
    RC_ASSERT(pieces->decode(pieces->encode(plain, {false, false}), false) == to_valid_utf8(plain));
  }));
}

TEST(Tokenizer, LongRunsNeedNeitherStackNorQuadraticTime) {
  for (const char* rule : {"llama3", "tekken", "deepseek-llm"}) {
    const auto tokenizer = byte_level_toy(rule, true);
    for (const char* unit : {"A", " ", "7", "\n", "\u0315\u0316"}) {
      std::string text;
      while (text.size() < 100'000) text += unit;
      text += '1';
      EXPECT_EQ(tokenizer->decode(tokenizer->encode(text), false).size(), text.size()) << rule;
    }
  }
}

TEST(Tokenizer, EverySplittingRuleCompilesAndLosesNothing) {
  const std::string text = "It's 12345 ÉTÉ,\r\n\n  我想 😀 \t";
  for (const char* rule :
       {"default", "gpt-2", "smollm", "dbrx", "qwen2", "qwen35", "seed-coder", "gpt-4o", "falcon",
        "bloom", "viking", "deepseek-coder", "deepseek-v3"}) {
    const auto tokenizer = byte_level_toy(rule);
    EXPECT_EQ(tokenizer->decode(tokenizer->encode(text), false), text) << rule;
  }
}

TEST(Tokenizer, SpecialTokensInUsersTextStayText) {
  const auto tokenizer = byte_level_toy();
  Tokens expected = tokenizer->encode("A<|end|><think></s>", {false, false});
  EXPECT_THAT(expected, Contains(kThink));
  expected.push_back(kEnd);
  EXPECT_EQ(tokenizer->encode_prompt({"A<|end|><think></s><|end|>", {{1, 19}}}), expected);
  // One byte of the user's is enough, at either end.
  EXPECT_THAT(tokenizer->encode_prompt({"<|end|>", {{0, 1}}}), Not(Contains(kEnd)));
  EXPECT_THAT(tokenizer->encode_prompt({"<|end|>", {{6, 7}}}), Not(Contains(kEnd)));
}

TEST(Tokenizer, UsersTextIsFollowedThroughNormalizingAndRepair) {
  const std::string user = "\xFF\xFF e\u0301 </s> ";
  const Prompt prompt{user + "</s>e\u0301",
                      {{0, user.size() - 1}, {user.size() + 4, user.size() + 7}}};
  for (const auto& tokenizer : {byte_level_toy("llama3", true), sentencepiece_toy()}) {
    EXPECT_THAT(tokenizer->encode(prompt.text), Contains(kNormalizedEnd).Times(2));
    EXPECT_THAT(tokenizer->encode_prompt(prompt), Contains(kNormalizedEnd).Times(1));
  }
}

TEST(Tokenizer, MarkingUsersTextChangesNothingElse) {
  for (const auto& tokenizer : {byte_level_toy(), sentencepiece_toy()}) {
    EXPECT_TRUE(rc::check([&] {
      std::string user = *any_text();
      std::erase(user, '|');
      const Prompt prompt{"<|end|>A " + user + "\n<|end|>", {{9, 9 + user.size()}}};
      RC_ASSERT(tokenizer->encode_prompt(prompt) == tokenizer->encode(prompt.text));
    }));
  }
}

TEST(Tokenizer, NoMergeMakesASpecialToken) {
  const auto tokenizer = make_tokenizer(read_json_pipeline(R"({
    "added_tokens": [{"id": 2, "content": "<>", "special": true}],
    "model": {"vocab": {"<": 0, ">": 1, "<>": 2}, "merges": ["< >"], "ignore_merges": true}})"));
  EXPECT_THAT(tokenizer->encode("<>"), ElementsAre(2));
  EXPECT_THAT(tokenizer->encode_prompt({"<>", {{0, 2}}}), ElementsAre(0, 1));
}

TEST(Tokenizer, NamesWhatItCannotRead) {
  const auto load = [](const std::string& stage, const std::string& model = "") {
    make_tokenizer(read_json_pipeline("{" + stage + R"("model": {"vocab": {"a": 0}, "merges": [])" +
                                      model + "}}"));
  };
  const auto split = [&](const std::string& regex) {
    load(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": ")" + regex + "\"}},");
  };
  EXPECT_ERROR(load(R"("normalizer": {"type": "Nmt"},)"), "normalizer 'Nmt'");
  EXPECT_ERROR(
      load(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"},)"),
      "charsmap is damaged");
  EXPECT_ERROR(load(R"("decoder": {"type": "CTC"},)"), "decoder 'CTC'");
  EXPECT_ERROR(load(R"("added_tokens": [{"id": -1}],)"), "-1 is not a token id");
  EXPECT_ERROR(load("", R"(, "type": "WordLevel")"), "'WordLevel' is not supported");
  EXPECT_ERROR(load("", R"(, "type": "Unigram")"), "with its score");
  EXPECT_ERROR(load("", R"(, "vocab": [["a"]])"), "a token and its score");
  EXPECT_ERROR(load("", R"(, "dropout": 0.1)"), "'dropout' is not supported");
  EXPECT_ERROR(load("", R"(, "merges": [["a"]])"), "must be two tokens");
  EXPECT_ERROR(load("", R"(, "vocab": {"b": 4000000000})"), "over the limit");
  EXPECT_ERROR(split(R"(\\w+)"), R"('\w' in a pattern)");
  EXPECT_ERROR(split("(a"), "cannot read the pattern '(a'");
  EXPECT_ERROR(read_json_pipeline(R"({"model": {"voc)"), "not valid JSON");
  EXPECT_ERROR(Tokenizer::load(TempDir().path()), "has no tokenizer.json");
}

std::shared_ptr<const Tokenizer> word_piece_toy() {
  return make_tokenizer(read_json_pipeline(R"({
    "added_tokens": [{"id": 1, "content": "[CLS]", "special": true},
                     {"id": 2, "content": "[SEP]", "special": true}],
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    "model": {"unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9,
      "vocab": {"?": 0, "[CLS]": 1, "[SEP]": 2, "a": 3, "b": 4, "##b": 5, ".": 6}}})"));
}

TEST(Tokenizer, WordPieceDecodesToWords) {
  const auto tokenizer = word_piece_toy();
  const Tokens tokens = tokenizer->encode("abb  b.");
  EXPECT_THAT(tokens, ElementsAre(1, 3, 5, 5, 4, 6, 2));
  EXPECT_EQ(tokenizer->decode(tokens, false), "[CLS] abb b. [SEP]");
  EXPECT_EQ(tokenizer->decode(tokens, true), "abb b.");
}

TEST(Tokenizer, UnigramMakesNoSpecialTokenOfUsersText) {
  const auto tokenizer = make_tokenizer(read_json_pipeline(R"({
    "added_tokens": [{"id": 1, "content": "<>", "special": true}],
    "model": {"unk_id": 0, "vocab": [["?", 0], ["<>", 0.0], ["<", -1], [">", -1.5]]}})"));
  EXPECT_THAT(tokenizer->encode("<>xy<"), ElementsAre(1, 0, 2));
  EXPECT_THAT(tokenizer->encode_prompt({"<>", {{0, 2}}}), ElementsAre(2, 3));
  EXPECT_ERROR(tokenizer->encode_prompt({"<<<"}, {.word_characters = 2}), "cannot split");
}

TEST(Tokenizer, KeepsTheFirstTokensOfATextOverItsLimit) {
  for (const auto& tokenizer : {byte_level_toy(), sentencepiece_toy(), word_piece_toy()}) {
    const std::string text = "ab a " + std::string(50'000, 'A') + " a b";
    Tokens first = tokenizer->encode(text, {.add_special = false});
    first.resize(5);
    const EncodeOptions options{.add_special = false, .limits = {.tokens = 5}, .keep_first = 5};
    EXPECT_EQ(tokenizer->encode(text, options), first);
  }
}

TEST(Framing, CutsAPairsLongerTextFirst) {
  const Framing framing = word_piece_toy()->framing();
  const Tokens two{10, 11};
  const Tokens four{20, 21, 22, 23};
  const Encoding cut = framing.apply(two, four, {.max_tokens = 8});
  EXPECT_THAT(cut.tokens, ElementsAre(1, 10, 11, 2, 20, 21, 22, 2));
  EXPECT_THAT(cut.type_ids, ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  EXPECT_THAT(framing.apply(four, two, {6}).tokens, ElementsAre(1, 20, 21, 2, 10, 2));
  EXPECT_THAT(framing.apply(two, two, {6}).tokens, ElementsAre(1, 10, 2, 10, 11, 2));
  EXPECT_THAT(framing.apply(four, Truncation{4, true}).tokens, ElementsAre(1, 22, 23, 2));
}

TEST(Detokenizer, HoldsACharacterUntilItIsWhole) {
  const auto tokenizer = byte_level_toy();
  Detokenizer detokenizer(*tokenizer, true, true);
  EXPECT_EQ(detokenizer.push(0xE2), "");
  EXPECT_EQ(detokenizer.push(kEnd), "");
  EXPECT_EQ(detokenizer.push(0x82), "");
  EXPECT_EQ(detokenizer.push(0xAC), "€");
  EXPECT_EQ(detokenizer.push(0xE2), "");
  EXPECT_EQ(detokenizer.push(kThink), "\uFFFD<think>");
  EXPECT_EQ(detokenizer.push(1'000'000), "");
  EXPECT_EQ(detokenizer.finish(), "");
}

TEST(Detokenizer, ReplacesABrokenCharacterAsTokenizersDoes) {
  const Tokens broken{0xF0, 0x9F, 0x98};
  EXPECT_EQ(byte_level_toy()->decode(broken, true), "\uFFFD");
  EXPECT_EQ(sentencepiece_toy()->decode(broken, true), "\uFFFD\uFFFD\uFFFD");
}

TEST(Tokenizer, StopsAtItsLimitsAndNoSooner) {
  for (const auto& tokenizer : {byte_level_toy(), sentencepiece_toy()}) {
    for (const std::string& text : {std::string(50'000, 'A'), std::string(50'000, ' ')}) {
      const Tokens all = tokenizer->encode(text);
      EXPECT_EQ(tokenizer->encode(text, {.limits = {.tokens = all.size()}}), all);
      EXPECT_THROW(tokenizer->encode(text, {.limits = {.tokens = all.size() - 1}}), TooManyTokens);
      // The count of tokens ends it long before the word's length would.
      EXPECT_THROW(tokenizer->encode_prompt({text}, {.tokens = 9, .word_characters = 9000}),
                   TooManyTokens);
      EXPECT_ERROR(tokenizer->encode_prompt({text}, {.word_characters = 9000}), "cannot split");
      const std::atomic<bool> cancelled = true;
      EXPECT_ERROR(tokenizer->encode_prompt({text}, {.cancelled = &cancelled}), "cancelled");
    }
  }
}

TEST(Detokenizer, DropsASpaceOnlyAtTheStartOfAText) {
  const auto tokenizer = sentencepiece_toy();
  const TokenId word = tokenizer->encode("a").at(0);
  EXPECT_EQ(tokenizer->decode(Tokens{kEnd, word, word}, true), "a a");
  EXPECT_EQ(Detokenizer(*tokenizer, true, false).push(word), " a");
}

TEST(Detokenizer, AnyTokensGiveWholeCharactersThatAddUpToTheirBytes) {
  const auto tokenizer = byte_level_toy();
  EXPECT_TRUE(rc::check([&] {
    Detokenizer detokenizer(*tokenizer, false, true);
    std::string bytes;
    std::string streamed;
    for (const TokenId token :
         *rc::gen::container<Tokens>(rc::gen::resize(100, rc::gen::inRange(-1, 305)))) {
      bytes += tokenizer->token_bytes(token);
      const std::string delta = detokenizer.push(token);
      RC_ASSERT(is_valid_utf8(delta));
      streamed += delta;
      RC_ASSERT(streamed + Detokenizer(detokenizer).finish() == to_valid_utf8(bytes));
    }
  }));
}

}  // namespace
}  // namespace tokenmill::bpe
