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

  std::shared_ptr<const Grammar> compile_leniently(const std::string& schema) {
    return cache.get({Constraint::Kind::json_schema, schema, false});
  }

  void expect_starts(const std::string& schema, const Texts& inside, const Texts& outside) {
    const auto grammar = compile(schema);
    const auto may_start = [&](std::string_view text) {
      Matcher matcher(grammar);
      return std::ranges::all_of(
          text, [&](char byte) { return matcher.accept(WordTokenizer::of_byte(byte)); });
    };
    for (const auto& text : inside) EXPECT_TRUE(may_start(text)) << schema << text;
    for (const auto& text : outside) EXPECT_FALSE(may_start(text)) << schema << text;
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
  expect_starts(
      R"({"type": "object", "propertyNames": {"pattern": "^(ab|ac|é)$"}})",
      {R"({"ab":1,"a)", R"({"ab":1,"ac":1,"é":1})"},
      {R"({"ab":1,"ab)", R"({"ab":1,"ac":1,"a)", "{\"é\":1,\"\xC3", R"({"ab":1,"ac":1,"é":1,)"});
}

TEST_F(JsonSchemas, NoElementOfASetComesTwiceHoweverItIsSpelled) {
  expect_texts(
      R"({"type": "array", "uniqueItems": true})",
      {"[]", R"(["a", "ab", "", 1, "1", 10, 1.05, 1.5, true, null, [], {}])", "[[1,2],[2,1],[1,1]]",
       R"([{"a":1,"b":2},{"a":2,"b":1},{"a":1}])", R"(["a,b", "a", "\"", "]"])"},
      {R"(["a","b","a"])", R"(["é","\u00e9"])", "[1,1.0]", "[1.50,1.5]", "[100,1e2]", "[0,-0]",
       "[0.1,0.10000000000000000001]", "[null,null ]", "[[1, 2],[1,2]]", "[[],[]]",
       R"([{"a":1,"b":[{"c":1,"d":2}]},{"b":[{"d":2,"c":1}],"a":1.0}])"});
  expect_texts(
      R"({"uniqueItems": true, "items": {"uniqueItems": true, "items": {"type": "integer"}}})",
      {"[[1,2],[2,1],[1],[]]"}, {"[[1,1]]", "[[1,2],[1,2]]"});
  expect_texts(R"({"properties": {"set": {"uniqueItems": true}, "list": {}}})",
               {R"({"set":[1],"list":[1,1]})"}, {R"({"set":[1,1]})"});
}

TEST_F(JsonSchemas, NoTextLeadsToWhereOnlyAnElementThatIsTakenCouldFollow) {
  expect_starts(R"({"uniqueItems": true, "items": {"enum": ["red", "rose", 1, 12]}})",
                {R"(["red", "r)", "[1,1", "[12,1 ", R"(["red","rose",1,12])"},
                {R"(["red", "re)", "[1,1 ", "[12,12", "[1,12,1", R"(["red","rose",1,12,)"});
  expect_starts(
      R"({"uniqueItems": true, "items": {"properties": {"a": {"type": "boolean"}}, "required": ["a"]}})",
      {R"([{"a":true},{"a":f)"}, {R"([{"a":true},{"a":t)", R"([{"a":true},{"a":false},)"});
  expect_texts(
      R"({"uniqueItems": true, "minItems": 3, "items": {"type": "integer", "minimum": 1, "maximum": 3}})",
      {"[3,1,2]"}, {"[1,2]"});
  EXPECT_ERROR(compile(R"({"uniqueItems": true, "minItems": 3, "items": {"type": "boolean"}})"),
               "'uniqueItems'");
}

TEST_F(JsonSchemas, MultiplesAreDecimal) {
  for (const int thousandths : {1, 10, 25, 300, 1500, 7000, 20'000}) {
    const auto grammar = compile(fmt::format(R"({{"multipleOf": {}}})", thousandths / 1000.0));
    for (int value = -3000; value <= 42'000; value += value < 100 ? 47 : 125 - value % 125) {
      ASSERT_EQ(grammar->matches(fmt::format("{}", value / 1000.0)), value % thousandths == 0)
          << thousandths << " " << value;
    }
  }
  expect_texts(R"({"enum": [0.07, 0.075, 3], "multipleOf": 0.01})", {"0.07", "3"}, {"0.075"});
  expect_texts(R"({"type": "integer", "multipleOf": 1e6})", {"0", "-3000000"},
               {"300000", "1000001"});
}

TEST_F(JsonSchemas, TheTagOfAUnionIsWrittenThoughOtherMembersWouldTell) {
  expect_texts(R"({"type": "object", "oneOf": [
      {"properties": {"kind": {"const": "cat"}, "a": {}}, "required": ["a"]},
      {"properties": {"kind": {"const": "dog"}, "b": {}}, "required": ["b"]}]})",
               {R"({"kind":"cat","a":1})", R"({"kind":"dog","b":1})"},
               {R"({"a":1})", R"({"b":1})"});
}

TEST_F(JsonSchemas, AnOptionOfOneOfFailsTheOthers) {
  expect_texts(R"({"type": "object", "oneOf": [{"properties": {"kind": {"const": "cat"}}},
                                               {"properties": {"kind": {"const": "dog"}}}]})",
               {R"({"kind":"cat"})", R"({"kind":"dog"})"}, {"{}"});
  expect_texts(R"({"oneOf": [{"type": "string"}, {"const": 1}, {"const": 2}]})", {"\"\"", "2"},
               {"3"});
  expect_texts(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", {"1.5"}, {"1", "1.0"});
  expect_texts(
      R"({"properties": {"a": {}, "b": {}, "c": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b", "c"]}]})",
      {R"({"a":1})", R"({"a":1,"c":1})", R"({"b":1,"c":1})"},
      {"{}", R"({"b":1})", R"({"a":1,"b":1,"c":1})"});
  expect_texts(R"({"oneOf": [{"items": {"type": "string"}}, {"items": {"type": "null"}}]})",
               {R"([""])", "[null]"}, {"[]"});
  expect_texts(R"({"type": "string", "oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]})",
               {R"("1.2.3.4")", R"("::1")"}, {R"("a")"});
  EXPECT_ERROR(compile(R"({"properties": {"a": {"oneOf": [{"type": "null"}, {"type": "null"}]}}})"),
               "'oneOf'");
}

TEST_F(JsonSchemas, NotAndIfAreEnforced) {
  expect_texts(R"({"properties": {"a": {"not": {}}, "b": {"anyOf": [{"not": {}}, {"const": 1}]}}})",
               {"{}", R"({"b":1})"}, {R"({"a":1})", R"({"b":2})"});
  expect_texts(R"({"not": {"enum": ["a", 2, null, [1], {"a": 1}]}})",
               {R"("ab")", "2.5", "true", "[1,1]", "[2]", R"({"a":2})"},
               {R"("a")", "2", "2.0", "null", "[1]", R"({"a":1})"});
  expect_texts(R"({"properties": {"a": {"type": "integer"}, "b": {}}, "required": ["a"],
                   "if": {"properties": {"a": {"minimum": 5}}}, "then": {"required": ["b"]}, "else": {"not": {"required": ["b"]}}})",
               {R"({"a":5,"b":1})", R"({"a":4})"}, {R"({"a":5})", R"({"a":4,"b":1})"});
}

TEST_F(JsonSchemas, AMemberBringsThoseThatItDependsOn) {
  for (const char* keyword : {"dependentRequired", "dependencies"}) {
    expect_texts(
        fmt::format(R"({{"properties": {{"a": {{}}, "b": {{}}}}, "{}": {{"b": ["a", "c"]}}}})",
                    keyword),
        {"{}", R"({"a":1})", R"({"a":1,"b":1,"c":1})"},
        {R"({"b":1})", R"({"a":1,"b":1})", R"({"b":1,"c":1})"});
  }
  expect_texts(
      R"({"properties": {"a": {}, "b": {}}, "dependentSchemas": {"b": {"properties": {"a": {"const": 1}}}}})",
      {R"({"a":2})", R"({"a":1,"b":1})"}, {R"({"a":2,"b":1})"});
  // Not a node for each set of these that is missing.
  Json schema;
  for (int i = 0; i < 40; ++i) {
    schema["properties"][std::to_string(i)] = true;
    schema["dependentRequired"]["last"].push_back(std::to_string(i));
  }
  schema["properties"]["last"] = true;
  expect_texts(dump_json(schema), {R"({"7":1})"}, {R"({"7":1,"last":1})"});
}

TEST_F(JsonSchemas, AWordLimitFitsBesideALengthLimit) {
  const auto text = [](int words) {
    return fmt::format(
        R"({{"type": "string", "minLength": 1, "maxLength": 300, "pattern": "^(\\S+\\s+){{0,{}}}\\S+$"}})",
        words - 1);
  };
  const auto words = [](int count, size_t size) {
    return fmt::format(R"({{"a":"{}"}})", fmt::join(Texts(count, std::string(size, 'x')), " "));
  };
  expect_texts(fmt::format(R"({{"properties": {{"a": {}, "b": {}}}}})", text(30), text(31)),
               {words(30, 9), words(1, 300)}, {words(31, 1), words(7, 43), words(0, 0)});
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
       {R"("contains": {})", R"("unevaluatedItems": false)", R"("multipleOf": 0.12345)",
        R"("not": {"uniqueItems": true})", R"("oneOf": [{}, {}])", R"("pattern": "(a)\\1")",
        R"("minProperties": 2000)", R"("type": "int")", R"("$ref": "#/missing")",
        R"("$ref": "https://example.com/a")", R"("minLength": "1")", R"("required": true)",
        R"("maxItems": -1)", R"("anyOf": [1])", R"("properties": {"a\r\n": 1})",
        R"("dependencies": {"a": [1]})"}) {
    const std::string name = parse_json(fmt::format("{{{}}}", member), "test").begin().key();
    const std::string schema = fmt::format(R"({{"items": {{{}}}, "maxItems": 1}})", member);
    const auto lenient = compile_leniently(schema);
    EXPECT_EQ(lenient->unenforced(), Texts{name});
    EXPECT_TRUE(lenient->matches("[{}]")) << schema;
    EXPECT_FALSE(lenient->matches("[{},{}]")) << schema;
    EXPECT_ERROR(compile(schema), "'" + name + "'");
  }
  const std::string annotated = R"({"type": "string", "title": "A", "x-own": 1, "format": "color",
                                    "$defs": {"unused": {"contains": {}}}})";
  expect_texts(annotated, {R"("any")"}, {});
  EXPECT_EQ(compile_leniently(annotated)->unenforced(), Texts());
}

TEST_F(JsonSchemas, OnlyTheInnerOfTwoChoicesIsBlamed) {
  const auto grammar =
      compile_leniently(R"({"properties": {"a": {}, "b": {}, "c": {"oneOf": [{}, {}]}},
      "required": ["c"], "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})");
  EXPECT_TRUE(grammar->matches(R"({"a":1,"c":1})"));
  EXPECT_FALSE(grammar->matches(R"({"a":1,"b":1,"c":1})"));
}

TEST_F(JsonSchemas, WithoutStrictOnlyTheCostlyPartIsGivenUp) {
  const auto grammar = compile_leniently(R"({"properties": {"cheap": {"pattern": "^a$"},
      "dear": {"type": "string", "pattern": "a[ab]{40}$", "maxLength": 50}}})");
  EXPECT_EQ(grammar->unenforced(), Texts{"pattern"});
  EXPECT_TRUE(grammar->matches(R"({"cheap":"a","dear":"c"})"));
  EXPECT_FALSE(grammar->matches(R"({"cheap":"b"})"));
  EXPECT_FALSE(grammar->matches(fmt::format(R"({{"dear":"{:c<51}"}})", "")));
}

TEST_F(JsonSchemas, WorkIsBounded) {
  const std::vector<std::string> choices(40, R"({"anyOf": [{"minimum": 1}, {"maximum": 9}]})");
  const std::string schema = fmt::format(R"({{"allOf": [{}]}})", fmt::join(choices, ","));
  EXPECT_ERROR(compile(schema), "too large");
  EXPECT_EQ(compile_leniently(schema)->unenforced(), Texts{"anyOf"});
  expect_texts(R"({"type": "string", "maxLength": 1e30})", {R"("abc")"}, {});
}

}  // namespace
}  // namespace tokenmill
