#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/json.h"
#include "support/expect_error.h"
#include "support/word_tokenizer.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"

namespace tokenmill {
namespace {

class JsonSchemas : public testing::Test {
 protected:
  using Texts = std::vector<std::string>;

  std::shared_ptr<const Grammar> compile(const std::string& schema) {
    return cache.get({Constraint::Kind::json_schema, schema});
  }

  void expect_texts(const std::string& schema, const Texts& inside, const Texts& outside) {
    const auto grammar = compile(schema);
    for (const auto& text : inside) EXPECT_TRUE(grammar->matches(text)) << schema << text;
    for (const auto& text : outside) EXPECT_FALSE(grammar->matches(text)) << schema << text;
  }

  const WordTokenizer tokenizer;
  GrammarCache cache{tokenizer, tokenizer.size()};
};

/// Whether it matches with its members in any order.
bool matches_in_some_order(const Grammar& grammar, const Json& value) {
  if (!value.is_object()) return grammar.matches(dump_json(value));
  const auto& members = value.get_ref<const Json::object_t&>();
  std::vector<size_t> order(members.size());
  std::iota(order.begin(), order.end(), 0);
  do {
    Json shuffled = Json::object();
    for (const size_t i : order) shuffled[members.data()[i].first] = members.data()[i].second;
    if (grammar.matches(dump_json(shuffled))) return true;
  } while (std::next_permutation(order.begin(), order.end()));
  return false;
}

TEST_F(JsonSchemas, NoInvalidInstanceOfTheTestSuiteIsAccepted) {
  const char* folder = std::getenv("TOKENMILL_CONFORMANCE_DIR");
  if (folder == nullptr) GTEST_SKIP() << "TOKENMILL_CONFORMANCE_DIR is not set";
  int invalid = 0;
  int valid = 0;
  int accepted = 0;
  int of_refused_schemas = 0;
  for (const auto& file :
       std::filesystem::directory_iterator(folder + std::string("/json-schema"))) {
    if (file.path().extension() != ".json") continue;
    for (const Json& group : read_json_file(file.path())) {
      std::shared_ptr<const Grammar> grammar;
      try {
        grammar = compile(dump_json(group["schema"]));
      } catch (const UsageError& error) {
        fmt::print("refused {}: {}\n", dump_json(group["description"]), error.what());
      }
      for (const Json& test : group["tests"]) {
        const bool matches = grammar && matches_in_some_order(*grammar, test["data"]);
        const bool is_valid = test["valid"].get<bool>();
        EXPECT_TRUE(is_valid || !matches) << dump_json(group["schema"]) << dump_json(test);
        ++(is_valid ? valid : invalid);
        accepted += matches ? 1 : 0;
        of_refused_schemas += !grammar && !is_valid ? 1 : 0;
      }
    }
  }
  fmt::print("{} invalid instances, {} of refused schemas; {} of {} valid ones accepted\n", invalid,
             of_refused_schemas, accepted, valid);
  EXPECT_GT(accepted, valid * 3 / 4);
}

TEST_F(JsonSchemas, BlanksAndDigitsAreBounded) {
  expect_texts("{}",
               {R"({"a": [1, -2.5e+10, "\u00E9\ud83d\ude00\n\u001f"],"b":{}})",
                "{\n  \"a\": [\n    true\n  ]\n}"},
               {" 1", "1 ", "[  1]", "[\n\n1]", "[\n" + std::string(33, ' ') + "1]", "01", "[1,]",
                std::string(20, '1'), "1e400", R"("\ud83d")", "\"\n\"", "\"\xFF\""});
}

TEST_F(JsonSchemas, NumbersKeepTheirBounds) {
  for (const double low : {-12.5, -1.0, 0.0, 0.25, 9.0}) {
    for (const bool exclusive : {false, true}) {
      const auto grammar = compile(fmt::format(R"({{"type": "number", "{}": {}, "{}": 101}})",
                                               exclusive ? "exclusiveMinimum" : "minimum", low,
                                               exclusive ? "exclusiveMaximum" : "maximum"));
      for (int quarters = -60; quarters < 420; ++quarters) {
        const double value = quarters / 4.0;
        const bool inside = exclusive ? value > low && value < 101 : value >= low && value <= 101;
        ASSERT_EQ(grammar->matches(fmt::format("{}", value)), inside) << low << " " << value;
        ASSERT_EQ(grammar->matches(fmt::format("{:.3f}", value)), inside) << low << " " << value;
      }
    }
  }
  expect_texts(R"({"type": "number", "exclusiveMaximum": 1, "exclusiveMinimum": 0})",
               {"0.999", "0.0001"}, {"0.99999999999999999999", "0.0", "-0.0", "1e-1"});
  expect_texts(R"({"type": "integer", "multipleOf": 7, "maximum": 70, "exclusiveMaximum": true})",
               {"0", "-14", "63"}, {"70", "8", "7.5"});
  expect_texts(R"({"enum": [1, 2.5, 4, "a", "abc"], "minimum": 2, "maxLength": 2})",
               {"2.5", "4", "\"a\""}, {"1", "\"abc\""});
}

TEST_F(JsonSchemas, StringsMeetEveryDemandAtOnce) {
  expect_texts(R"({"type": "string", "pattern": "\"é", "minLength": 3, "maxLength": 4})",
               {R"("\"é\n")", R"("日本\"é")"}, {R"("\"é")", R"("abc\"é")", R"("abc")"});
  expect_texts(R"({"type": "string", "format": "date"})", {R"("2024-02-29")", R"("2000-02-29")"},
               {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")"});
  expect_texts(R"({"type": "string", "format": "uri", "maxLength": 2083})",
               {R"("https://a.example/b?c=%20#d")"}, {R"("a b")"});
}

TEST_F(JsonSchemas, ObjectsKeepTheirOrderAndCounts) {
  expect_texts(R"({"properties": {"a": {}, "b": {}, "c": {}}, "required": ["b"]})",
               {R"({"b":1})", R"({"a":1,"b":1,"c":1})"},
               {R"({"b":1,"a":1})", R"({"b":1,"d":1})", R"({,"b":1})", "{}", "1"});
  expect_texts(R"({"properties": {"a": {"type": "null"}}, "additionalProperties": true,
                   "minProperties": 2, "maxProperties": 3})",
               {R"({"a":null,"ab":1})", R"({"a":null,"":1,"c":1})"},
               {R"({"a":null,"a":1})", R"({"a":null,"\u0061":1})", R"({"b":1,"b":1})",
                R"({"a":null,"b":1,"c":1,"d":1})"});
}

TEST_F(JsonSchemas, ANameFromAListComesOnlyOnce) {
  expect_texts(R"({"type": "object", "propertyNames": {"enum": ["a", "b"]},
                   "additionalProperties": {"type": "null"}})",
               {"{}", R"({"b":null})", R"({"a":null,"b":null})"},
               {R"({"a":null,"a":null})", R"({"c":null})", R"({"a":1})"});
}

TEST_F(JsonSchemas, NoNameComesTwiceHoweverItIsSpelled) {
  expect_texts(R"({"type": "object", "additionalProperties": {"type": "integer"}})",
               {R"({"key":1,"value":1,"keys":2,"ke":3,"":4})", R"({"\"":1,"\\":1,"\\\"":1})"},
               {R"({"key":1,"value":1,"key":2})", R"({"":1,"":1})", R"({"é":1,"\u00E9":1})",
                R"({"\ud83d\ude00":1,"😀":1})", R"({"\n":1,"\u000a":1})"});
  expect_texts("true",
               {R"({"a":{"a":{"a":1}},"b":[{"a":1},{"a":1,"b":1},"a","a"],"c":"\",\"c\":"})",
                R"([{"a":1},{"a":1}])", R"({"a":{"b":1},"b":1})", R"("{\"a\":1,\"a\":1}")"},
               {R"({"a":{"b":1},"a":1})", R"([{"a":[{"b":"}","b":1}]}])"});
  expect_texts(
      R"({"properties": {"m": {"patternProperties": {"^x": {}}}, "n": {"$ref": "#/properties/m"}}})",
      {R"({"m":{"x":1,"m":1},"n":{"x":1}})"}, {R"({"n":{"x":1,"x":1}})"});
}

TEST_F(JsonSchemas, NoTextLeadsToWhereOnlyANameThatIsTakenCouldFollow) {
  const auto grammar =
      compile(R"({"type": "object", "propertyNames": {"pattern": "^(ab|ac|é)$"}})");
  const auto may_start = [&](std::string_view text) {
    Matcher matcher(grammar);
    return std::ranges::all_of(
        text, [&](char byte) { return matcher.accept(WordTokenizer::of_byte(byte)); });
  };
  EXPECT_TRUE(may_start(R"({"ab":1,"a)"));
  EXPECT_FALSE(may_start(R"({"ab":1,"ab)"));
  EXPECT_FALSE(may_start(R"({"ab":1,"ac":1,"a)"));
  EXPECT_FALSE(may_start("{\"é\":1,\"\xC3"));
  EXPECT_FALSE(may_start(R"({"ab":1,"ac":1,"é":1,)"));
  EXPECT_TRUE(may_start(R"({"ab":1,"ac":1,"é":1})"));
}

TEST_F(JsonSchemas, OneOfNeedsOptionsThatExcludeEachOther) {
  expect_texts(R"({"type": "object", "oneOf": [{"properties": {"kind": {"const": "cat"}}},
                                               {"properties": {"kind": {"const": "dog"}}}]})",
               {R"({"kind":"cat"})", R"({"kind":"dog"})"}, {"{}"});
  expect_texts(R"({"oneOf": [{"type": "string"}, {"const": 1}, {"const": 2}]})", {"\"\"", "2"},
               {"3"});
  EXPECT_ERROR(compile(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})"), "'oneOf'");
}

TEST_F(JsonSchemas, AlikeOptionsStayCheapAtAnyDepth) {
  const auto grammar = compile(R"({"anyOf": [{"type": "null"},
      {"properties": {"a": {"$ref": "#"}, "b": {"const": 1}}, "required": ["a", "b"]},
      {"properties": {"a": {"$ref": "#"}, "b": {"const": 2}}, "required": ["a", "b"]}]})");
  std::string text = "null";
  for (int depth = 0; depth < 200; ++depth) {
    text = fmt::format(R"({{"a":{},"b":{}}})", text, 1 + depth % 2);
  }
  EXPECT_TRUE(grammar->matches(text));
}

TEST_F(JsonSchemas, AKeywordThatIsNotEnforcedIsNamed) {
  for (const char* member :
       {R"("not": {})", R"("if": {}, "then": {})", R"("uniqueItems": true)", R"("contains": {})",
        R"("dependentRequired": {})", R"("unevaluatedItems": false)", R"("multipleOf": 0.1)",
        R"("format": "color")", R"("pattern": "\\bx")", R"("minProperties": 2)", R"("type": "int")",
        R"("$ref": "#/missing")", R"("$ref": "https://example.com/a")", R"("minLength": "1")",
        R"("required": true)", R"("maxItems": -1)"}) {
    const std::string name = parse_json(fmt::format("{{{}}}", member), "test").begin().key();
    EXPECT_ERROR(compile(fmt::format(R"({{"items": {{{}}}}})", member)), "'" + name + "'");
  }
  expect_texts(R"({"type": "integer", "title": "A", "x-own": 1, "format": "int32",
                   "$defs": {"unused": {"not": {}}}})",
               {"1"}, {});
}

TEST_F(JsonSchemas, WorkIsBounded) {
  const std::vector<std::string> choices(40, R"({"anyOf": [{"minimum": 1}, {"maximum": 9}]})");
  EXPECT_ERROR(compile(fmt::format(R"({{"allOf": [{}]}})", fmt::join(choices, ","))), "too large");
  expect_texts(R"({"type": "string", "maxLength": 1e30})", {R"("abc")"}, {});
}

}  // namespace
}  // namespace tokenmill
