// Compiles JSON schemas, and takes random walks through their masks. bench/schemas.py runs it.
//
//   walk_schemas WALKS SEED < one schema a line
//
// For each it prints a line of JSON with what happened with `strict` and without. The vocabulary is
// the bytes and some tokens that cross the borders between values.
#include <algorithm>
#include <iostream>
#include <random>

#include "base/json.h"
#include "support/word_tokenizer.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"
#include "text/grammar/tables.h"

namespace tokenmill {
namespace {

const WordTokenizer kWalkTokenizer({"\",",    "\",\"", "\":",  "\":\"", "\"]", "\"}", "\"},",
                                    "},",     "],",    "[]",   "{}",    "{\"", "[\"", "\"a\"",
                                    "\"a\",", "a\"",   "1,",   "0,",    "1.0", "[1,", ", ",
                                    "true",   "false", "null", "ab",    "é",   "日",  "\\n"});

/// The kinds of token that a walk tells apart, so that rare ones get their turn.
enum Kind : uint8_t { kBlank, kOdd, kCommon, kOpens, kCloses, kComma, kKinds };

Kind kind_of(std::string_view text) {
  const auto has = [&](std::string_view some) {
    return text.find_first_of(some) != std::string_view::npos;
  };
  if (has(",")) return kComma;
  if (has("]}")) return kCloses;
  if (has("\"[{")) return kOpens;
  if (has(" \t\n")) return kBlank;
  return has("abAB012.-@:") ? kCommon : kOdd;
}

/// It grows keener to end as it goes. Empty if it does not.
std::optional<std::string> walk(const std::shared_ptr<grammar::Tables>& tables,
                                std::mt19937& random) {
  constexpr size_t kMostTokens = 20'000;
  const size_t leisure = size_t{20} << (random() % 7);
  Matcher matcher(tables);
  std::string text;
  std::vector<uint32_t> mask;
  for (size_t step = 0; step < kMostTokens; ++step) {
    matcher.fill_mask(matcher.place(), mask);
    std::array<std::vector<TokenId>, kKinds> allowed;
    for (TokenId token = 0; token < kWalkTokenizer.size(); ++token) {
      if ((mask[token / 32] >> (token % 32) & 1) == 0) continue;
      static const auto kKindOfToken = [] {
        std::vector<Kind> kinds;
        for (TokenId each = 0; each < kWalkTokenizer.size(); ++each)
          kinds.push_back(kind_of(kWalkTokenizer.token_bytes(each)));
        return kinds;
      }();
      allowed[kKindOfToken[token]].push_back(token);
    }
    std::array<unsigned, kKinds> weights = {1, 6, 12, 12, 3, 12};
    if (step > leisure) weights = {1, 6, 6, 30, 120, 2};
    unsigned total = 0;
    for (int kind = 0; kind < kKinds; ++kind)
      total += weights[kind] *= allowed[kind].empty() ? 0 : 1;
    if (matcher.is_complete(matcher.place()) && (total == 0 || random() % 3 == 0)) return text;
    if (total == 0) fail<UsageError>("a dead end after {}", text);
    int kind = 0;
    for (auto draw = random() % total; draw >= weights[kind]; ++kind) draw -= weights[kind];
    const TokenId token = allowed[kind][random() % allowed[kind].size()];
    text += kWalkTokenizer.token_bytes(token);
    if (!matcher.accept(token)) fail<UsageError>("the mask allowed {}", text);
  }
  return std::nullopt;
}

Json try_schema(const Constraint& constraint, int walks, std::mt19937& random) {
  GrammarCache cache(kWalkTokenizer, kWalkTokenizer.size());
  std::shared_ptr<const Grammar> grammar;
  try {
    grammar = cache.get(constraint);
  } catch (const UsageError& error) {
    return Json::object({{"refusal", error.what()}});
  }
  Json result = {
      {"unenforced", grammar->unenforced()}, {"outputs", Json::array()}, {"faults", Json::array()}};
  const auto tables = std::make_shared<grammar::Tables>(*grammar);
  for (int i = 0; i < walks; ++i) {
    try {
      if (const auto text = walk(tables, random)) result["outputs"].push_back(*text);
    } catch (const UsageError& error) {
      result["faults"].push_back(error.what());
    }
  }
  return result;
}

}  // namespace
}  // namespace tokenmill

int main(int argc, char** argv) {
  using namespace tokenmill;
  if (argc != 3) {
    std::cerr << "usage: walk_schemas WALKS SEED < one schema a line\n";
    return 2;
  }
  for (std::string schema; std::getline(std::cin, schema);) {
    std::mt19937 random(std::stoul(argv[2]));
    Constraint constraint = {Constraint::Kind::json_schema, schema};
    const int walks = std::stoi(argv[1]);
    const Json strict = try_schema(constraint, walks, random);
    constraint.strict = false;
    const Json lenient = try_schema(constraint, strict.contains("refusal") ? walks : 0, random);
    std::cout << dump_json({{"strict", strict}, {"lenient", lenient}}) << '\n';
  }
  return 0;
}
