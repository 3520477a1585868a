#include "text/grammar/grammar.h"

#include <fmt/format.h>

#include <random>

#include "support/expect_error.h"
#include "support/word_tokenizer.h"
#include "text/grammar/builder.h"
#include "text/grammar/matcher.h"
#include "text/grammar/tables.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

class Grammars : public testing::Test {
 protected:
  using Kind = Constraint::Kind;
  using Texts = std::vector<std::string>;

  void expect_language(const Constraint& constraint, const Texts& inside, const Texts& outside) {
    const auto grammar = cache.get(constraint);
    for (const auto& text : inside) EXPECT_TRUE(grammar->matches(text)) << constraint.text << text;
    for (const auto& text : outside)
      EXPECT_FALSE(grammar->matches(text)) << constraint.text << text;
  }

  const WordTokenizer tokenizer{{"ab",
                                 "ab",
                                 "abc",
                                 "name",
                                 "na",
                                 "\":",
                                 "\"}",
                                 "é",
                                 "日本",
                                 "\xE6\x97",
                                 "a\"",
                                 "\\n",
                                 "  ",
                                 "\n  ",
                                 "((",
                                 "))",
                                 "12",
                                 std::string(16, 'a'),
                                 std::string(17, 'a'),
                                 "\",",
                                 "\",\"",
                                 ",",
                                 ", \"a",
                                 ",\"b\"",
                                 "{\"a\":1,\"a",
                                 "\":1,\"",
                                 "1},\"a\"",
                                 "\\u00",
                                 "e9\"",
                                 "[1,1",
                                 "1]",
                                 "1}",
                                 "},"}};
  GrammarCache cache{tokenizer, tokenizer.size() + 40};
};

TEST_F(Grammars, RegularExpressionsMatchWholeTexts) {
  expect_language({Kind::regex, R"(\d{2,3}(-[a-c]+)?|x*?)"}, {"12", "123-cab", "", "xx"},
                  {"1", "1234", "12-", "12x"});
  expect_language({Kind::regex, R"([^\s\d]\p{Lu}.\u00e9\x41[\w-])"}, {"😀É日éA-"},
                  {" É日éA-", "😀é日éA-", "😀É\néA-", "\xF0É日éA-"});
  expect_language({Kind::regex, R"(^(?!.*aa)(?=b)(?:a|(?<n>b))+$)"}, {"bab"}, {"baa", "ab"});
  expect_language({Kind::regex, "a{,2}{x}|a^b|c$d"}, {"aa{x}", "{x}"}, {"ab", "cd"});
  expect_language({Kind::choice, R"(["yes", "yes!", "", "a.b"])"}, {"yes", "yes!", "", "a.b"},
                  {"ye", "axb"});
}

TEST_F(Grammars, RegularExpressionsMayIgnoreCaseAndFindWords) {
  expect_language({Kind::regex, "(?i)é[a-c][^k](?-i:x)y"}, {"ÉBzxY", "éa1xy"},
                  {"éaKxy", "éa\u212Axy", "éazXy"});
  expect_language({Kind::regex, "(a(?i)b)c(?s:.)."}, {"aBc\n."}, {"Abc..", "abC..", "abc.\n"});
  expect_language({Kind::regex, R"(.*\bcat\b.*|x\B.)"}, {"cat", "a cat!", "xy"},
                  {"cats", "a_cat", "x-"});
  expect_language({Kind::json_schema, R"({"pattern": "\\bcat\\b"})"},
                  {R"("a cat")", R"("cats cat.")"}, {R"("cats")"});
}

TEST_F(Grammars, EveryCharacterIsInARangeOrOutsideIt) {
  const auto grammar = cache.get({Kind::regex, R"([\x7e-\u0801\ud7fe-\ue001\uffff-\u{10041}])"});
  for (const char32_t edge : {0x7EU, 0x80U, 0x7C0U, 0x801U, 0xD7FEU, 0xE001U, 0xFFFFU, 0x10041U}) {
    for (char32_t code = edge - 1; code <= edge + 1; ++code) {
      std::string text;
      append_utf8(text, code);
      EXPECT_EQ(grammar->matches(text), (code >= 0x7E && code <= 0x801) ||
                                            (code >= 0xD7FE && code <= 0xE001) ||
                                            (code >= 0xFFFF && code <= 0x10041));
    }
  }
  EXPECT_FALSE(grammar->matches("\xED\xA0\x80"));
  EXPECT_FALSE(grammar->matches("\xC1\xBF"));
}

TEST_F(Grammars, ACategoryHasJustItsCharacters) {
  const grammar::CharSet letters = grammar::CharSet::category("L").value();
  const Matcher matcher(cache.get({Kind::regex, R"(\p{L})"}));
  for (char32_t code = 0; code < 0x21000; code += code < 0x3200 ? 1 : 13) {
    std::string text;
    if (code < 0xD800 || code > 0xDFFF) append_utf8(text, code);
    std::optional<Matcher::Place> place = matcher.place();
    for (size_t i = 0; i < text.size() && place; ++i) {
      place = matcher.after(*place, WordTokenizer::of_byte(text[i]));
    }
    ASSERT_EQ(place && matcher.is_complete(*place), letters.contains(code)) << int(code);
  }
}

TEST_F(Grammars, EbnfMayBeRecursiveAmbiguousAndEmpty) {
  const std::string sums =
      "\xEF\xBB\xBF# sums\r\nroot ::= root \"+\" root\r\n  | '(' root ')' | num-ber\r\n"
      "num-ber ::= blank blank [0-9]{1,2} # digits\nblank ::= | \" \"";
  expect_language({Kind::ebnf, sums}, {"1", "(1+  22)+3+((4))"}, {"", "1+", "(1", "123", "   1"});
  expect_language({Kind::ebnf, R"(root ::= ("a"* "b"?)* "\n" | loop   loop ::= "c" loop)"},
                  {"\n", "abba\n"}, {"c", "ab"});
}

TEST_F(Grammars, LongCountsAreExact) {
  for (const auto& [least, most] : {std::pair(0, 256), {0, 257}, {255, 768}, {513, 1100}}) {
    const auto grammar = cache.get({Kind::ebnf, fmt::format("root ::= 'a'{{{},{}}}", least, most)});
    Matcher matcher(grammar);
    for (int length = 0; length <= most; ++length) {
      ASSERT_EQ(matcher.is_complete(matcher.place()), length >= least) << length;
      ASSERT_EQ(matcher.accept(WordTokenizer::of_byte('a')), length < most) << length;
    }
  }
  EXPECT_LT(cache.get({Kind::ebnf, "root ::= 'a'{0,4000000000}"})->bytes(), 1 << 20);
}

TEST_F(Grammars, WhatCannotBeEnforcedIsRefusedWithItsCause) {
  const auto compile = [&](Kind kind, const std::string& text) { cache.get({kind, text}); };
  EXPECT_ERROR(compile(Kind::regex, R"((a)\1)"), "has \\1, which is not supported, at byte 5");
  EXPECT_ERROR(compile(Kind::regex, "a(?=b)"), "look-around");
  EXPECT_ERROR(compile(Kind::regex, "(?x)a"), "flag");
  EXPECT_ERROR(compile(Kind::regex, "[b-a]"), "bad range");
  EXPECT_ERROR(compile(Kind::regex, "[a"), "ends too soon");
  EXPECT_ERROR(compile(Kind::regex, "a**"), "repeats nothing");
  EXPECT_ERROR(compile(Kind::regex, std::string(1000, '(')), "nested too deeply");
  EXPECT_ERROR(compile(Kind::regex, "((a{1000}){1000}){1000}"), "too large");
  EXPECT_ERROR(compile(Kind::choice, "[]"), "no output");
  EXPECT_ERROR(compile(Kind::choice, "[1]"), "array of strings");
  EXPECT_ERROR(compile(Kind::ebnf, "root ::= other"), "does not define the rule 'other'");
  EXPECT_ERROR(compile(Kind::ebnf, "start: \"a\""), "name ::=");
  EXPECT_ERROR(compile(Kind::ebnf, "root ::= \"a\" root"), "no output");
  EXPECT_ERROR(compile(Kind::ebnf, "root ::= " + std::string(1000, '(')), "nested too deeply");
  EXPECT_ERROR(compile(Kind::ebnf, std::string(2 << 20, ' ')), "longer than");
}

// The second matcher's tables are compacted at every token.
TEST_F(Grammars, AMaskHasExactlyTheTokensThatMayFollow) {
  const std::vector<Constraint> constraints = {
      {Kind::json_schema, "true"},
      {Kind::json_schema, R"({"properties": {"name": {"type": "string", "maxLength": 18}},
                              "required": ["name"], "additionalProperties": {"type": "integer"}})"},
      {Kind::json_schema, R"({"type": "object", "propertyNames": {"pattern": "^(a|ab|b|é)$"},
          "additionalProperties": {"anyOf": [{"enum": [1, ""]}, {"$ref": "#"}]}})"},
      {Kind::json_schema, R"({"type": "object", "propertyNames": {"maxLength": 1},
                              "additionalProperties": {"const": 1}})"},
      {Kind::json_schema,
       R"({"uniqueItems": true, "minItems": 4, "items": {"enum": ["a", "ab", "é", 1, 12]}})"},
      {Kind::json_schema,
       R"({"uniqueItems": true, "minItems": 2, "items": {"anyOf": [{"const": 1}, {"$ref": "#"},
          {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "additionalProperties": {"const": 1}}]}})"},
      {Kind::regex, "[^b]{3,20}b[a-z]*"},
      {Kind::ebnf, R"-(root ::= root root | "(" root ")" | "ab" | [é日])-"}};
  std::mt19937 random(1);
  for (const Constraint& constraint : constraints) {
    const auto cramped = std::make_shared<grammar::Tables>(*cache.get(constraint));
    for (int walk = 0; walk < 8; ++walk) {
      Matcher matcher(cache.get(constraint));
      Matcher moving(cramped);
      for (int step = 0; step < 30; ++step) {
        std::vector<uint32_t> mask;
        std::vector<uint32_t> other_mask;
        matcher.fill_mask(matcher.place(), mask);
        moving.fill_mask(moving.place(), other_mask);
        ASSERT_EQ(mask, other_mask);
        std::vector<TokenId> allowed;
        for (TokenId token = 0; token < cramped->grammar().vocab_size(); ++token) {
          const bool may_follow = matcher.after(matcher.place(), token).has_value();
          ASSERT_EQ((mask[token / 32] >> (token % 32) & 1) != 0, may_follow) << token;
          if (may_follow) allowed.push_back(token);
        }
        ASSERT_TRUE(!allowed.empty() || matcher.is_complete(matcher.place()));
        if (allowed.empty()) break;
        const TokenId token = allowed[random() % allowed.size()];
        ASSERT_TRUE(matcher.accept(token) && moving.accept(token));
        cramped->compact();
      }
    }
  }
}

TEST_F(Grammars, AMaskMadeInSlicesIsTheSame) {
  const auto grammar = cache.get({Kind::json_schema, "true"});
  std::vector<uint32_t> whole;
  const Matcher plain(grammar);
  plain.fill_mask(plain.place(), whole);

  Matcher matcher(grammar);
  std::vector<uint32_t> mask;
  int interruptions = 0;
  while (mask.empty()) {
    matcher.budget().begin_slice(0);
    try {
      matcher.fill_mask(matcher.place(), mask);
    } catch (const grammar::Interrupted&) {
      ASSERT_LT(++interruptions, 100'000);
    }
  }
  EXPECT_GT(interruptions, 10);
  EXPECT_EQ(mask, whole);
}

TEST_F(Grammars, TablesStayWithinTheirBytesAtTheExpenseOfWhoeverHoldsMost) {
  constexpr size_t kBytes = 200'000;
  grammar::TablePool pool(kBytes);
  const auto nested = cache.get({Kind::ebnf, R"-(root ::= "(" root ")" | [a-z])-"});
  const auto modest_tables = pool.get(*nested, 1, "");
  Matcher modest(modest_tables);
  ASSERT_TRUE(modest.accept(WordTokenizer::of_byte('(')));
  const auto follow = [&](const std::shared_ptr<const Grammar>& grammar, char byte) {
    Matcher matcher(pool.get(*grammar, 2, ""));
    std::vector<uint32_t> mask;
    for (int i = 0; i < 3000; ++i) {
      matcher.fill_mask(matcher.place(), mask);
      ASSERT_TRUE(matcher.accept(WordTokenizer::of_byte(byte)));
      pool.trim();
      ASSERT_LE(pool.bytes(), kBytes);
    }
  };
  // Every count is a new state, but needs none of the earlier ones; every depth needs them all.
  follow(cache.get({Kind::regex, "a{3000}"}), 'a');
  EXPECT_ERROR(follow(nested, '('), "too large");
  EXPECT_EQ(modest_tables->compactions(), 0);
  EXPECT_TRUE(modest.accept(WordTokenizer::of_byte('a')));
}

TEST_F(Grammars, NothingIsSharedAcrossTenantsOrSalts) {
  const Constraint constraint{Kind::regex, "secret"};
  const auto ours = cache.get(constraint, {1, "a"});
  EXPECT_EQ(cache.get(constraint, {1, "a"}), ours);
  EXPECT_NE(&cache.get(constraint, {1, "b"})->network(), &ours->network());
  EXPECT_NE(&cache.get(constraint, {2, "a"})->network(), &ours->network());
  grammar::TablePool pool(1 << 20);
  const auto tables = pool.get(*ours, 1, "a");
  EXPECT_EQ(pool.get(*ours, 1, "a"), tables);
  EXPECT_NE(pool.get(*ours, 1, "b"), tables);
  EXPECT_NE(pool.get(*ours, 2, "a"), tables);
}

TEST_F(Grammars, ATenantMayHoldAsManyAsItLeavesRoomFor) {
  constexpr size_t kBytes = 100'000;
  GrammarCache limited(tokenizer, tokenizer.size(), {}, std::make_shared<GrammarQuota>(kBytes));
  const auto get = [&](int number, uint64_t tenant) {
    return limited.get({Kind::regex, fmt::format("{}a{{50}}", number)}, {tenant});
  };
  std::vector<std::shared_ptr<const Grammar>> held;
  size_t bytes = 0;
  const auto fill = [&] {
    for (int number = 0; number < 2048; ++number)
      bytes += held.emplace_back(get(number, 1))->bytes();
  };
  EXPECT_THROW(fill(), GrammarQuotaExceeded);
  EXPECT_THAT(bytes, testing::AllOf(testing::Gt(kBytes / 3), testing::Le(kBytes / 2)));
  EXPECT_EQ(get(0, 1), held[0]);
  EXPECT_NE(get(5000, 2), nullptr);
  EXPECT_THROW(get(5000, 1), GrammarQuotaExceeded);
  held.clear();
  EXPECT_NE(get(5000, 1), nullptr);
}

TEST_F(Grammars, ForcedTextStartsWithItsLongestToken) {
  const auto forced = [&](const std::string& pattern) {
    const Matcher matcher(cache.get({Kind::regex, pattern}));
    const std::optional<TokenId> token = matcher.forced_token(matcher.place());
    return token ? tokenizer.token_bytes(*token) : "none";
  };
  EXPECT_EQ(forced("names"), "name");
  EXPECT_EQ(forced("abc[de]"), "abc");
  EXPECT_EQ(forced("nam[ex]"), "na");
  EXPECT_EQ(forced("a\"b"), "a\"");
  EXPECT_EQ(forced("[ab]c"), "none");
  EXPECT_EQ(forced("(abc)?"), "none");
}

TEST_F(Grammars, AnAmbiguousOneRunsOutOfStepsBeforeItsTokensGetSlow) {
  Matcher plain(cache.get({Kind::ebnf, "root ::= root 'a' | 'a'"}));
  Matcher ambiguous(cache.get({Kind::ebnf, "root ::= root root root | root root | 'a'"}));
  const auto follow = [](Matcher& matcher) {
    for (int i = 0; i < 2000; ++i) ASSERT_TRUE(matcher.accept(WordTokenizer::of_byte('a')));
  };
  follow(plain);
  EXPECT_ERROR(follow(ambiguous), "too ambiguous");
}

TEST_F(Grammars, OneThatIsSlowToCompileAsksForTheFullBudgetUntilItIsCached) {
  const auto get = [&](const std::string& pattern, CompileBudget compile_budget) {
    const auto build = [&](grammar::Builder& builder) {
      return grammar::add_constraint(builder, {Kind::regex, pattern});
    };
    return cache.get(pattern, build, compile_budget);
  };
  const std::string slow = "[ab]*a[ab]{12}";
  EXPECT_THROW(get(slow, CompileBudget::brief), CompileBudgetExceeded);
  const auto compiled = get(slow, CompileBudget::full);
  EXPECT_EQ(get(slow, CompileBudget::brief), compiled);
  EXPECT_ERROR(get("(", CompileBudget::brief), "lacks a )");
}

TEST_F(Grammars, TheCacheKeepsThoseThatWereUsedLast) {
  const auto kept = cache.get({Kind::regex, "kept"});
  const auto dropped = cache.get({Kind::regex, "dropped"});
  for (int i = 0; i < 300; ++i) {
    cache.get({Kind::regex, std::to_string(i)});
    ASSERT_EQ(cache.get({Kind::regex, "kept"}), kept);
  }
  EXPECT_NE(cache.get({Kind::regex, "dropped"}), dropped);
}

}  // namespace
}  // namespace tokenmill
