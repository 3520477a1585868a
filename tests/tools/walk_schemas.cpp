// Compiles JSON schemas, and takes random walks through their masks. bench/schemas.py runs it.
//
//   walk_schemas WALKS SEED < one schema a line
//
// For each it prints a line of JSON with what happened with `strict` and without. The vocabulary is
// the bytes and some tokens that cross the borders between values.
#include <algorithm>
#include <array>
#include <iostream>
#include <random>
#include <set>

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

using TokensByKind = std::array<std::vector<TokenId>, kKinds>;

TokensByKind allowed_tokens(const Matcher& matcher) {
  static const auto kKindOfToken = [] {
    std::vector<Kind> kinds(kWalkTokenizer.size());
    for (TokenId token = 0; token < kWalkTokenizer.size(); ++token)
      kinds[token] = kind_of(kWalkTokenizer.token_bytes(token));
    return kinds;
  }();
  std::vector<uint32_t> mask;
  matcher.fill_mask(matcher.place(), mask);
  TokensByKind allowed;
  for (TokenId token = 0; token < kWalkTokenizer.size(); ++token) {
    if ((mask[token / 32] >> (token % 32) & 1) != 0) allowed[kKindOfToken[token]].push_back(token);
  }
  return allowed;
}

TokenId draw_token(const TokensByKind& allowed, bool in_a_hurry, std::mt19937& random) {
  std::array<double, kKinds> weights = {1, 6, 12, 12, 3, 12};
  if (in_a_hurry) weights = {1, 6, 6, 30, 120, 2};
  for (int kind = 0; kind < kKinds; ++kind) {
    if (allowed[kind].empty()) weights[kind] = 0;
  }
  const auto& tokens = allowed[std::discrete_distribution(weights.begin(), weights.end())(random)];
  return tokens[random() % tokens.size()];
}

/// For a string that chance does not end, as when it must hold some word: the first token of a
/// shortest way to a quote.
std::optional<TokenId> token_towards_quote(const Matcher& matcher) {
  constexpr size_t kMostPlaces = 2000;
  std::vector<std::pair<Matcher::Place, TokenId>> reached = {{matcher.place(), -1}};
  std::set<grammar::State> seen;
  for (size_t i = 0; i < std::min(reached.size(), kMostPlaces); ++i) {
    for (char byte = ' '; byte <= '~'; ++byte) {
      const TokenId token = WordTokenizer::of_byte(byte);
      std::optional<Matcher::Place> next = matcher.after(reached[i].first, token);
      if (!next || byte == '\\') continue;
      const TokenId first = i == 0 ? token : reached[i].second;
      if (byte == '"') return first;
      if (seen.insert(next->state).second) reached.emplace_back(std::move(*next), first);
    }
  }
  return std::nullopt;
}

/// It grows keener to end as it goes. Empty if it does not.
std::optional<std::string> walk(const std::shared_ptr<grammar::Tables>& tables,
                                std::mt19937& random) {
  constexpr size_t kMostTokens = 20'000;
  constexpr size_t kLongString = 300;
  const size_t leisure = size_t{20} << (random() % 7);
  Matcher matcher(tables);
  std::string text;
  size_t last_quote = 0;
  for (size_t step = 0; step < kMostTokens; ++step) {
    const TokensByKind allowed = allowed_tokens(matcher);
    const bool at_end = std::ranges::all_of(allowed, [](const auto& some) { return some.empty(); });
    if (matcher.is_complete(matcher.place()) && (at_end || random() % 3 == 0)) return text;
    if (at_end) fail<UsageError>("a dead end after {}", text);
    TokenId token = draw_token(allowed, step > leisure, random);
    if (step > last_quote + kLongString) token = token_towards_quote(matcher).value_or(token);
    const std::string_view bytes = kWalkTokenizer.token_bytes(token);
    if (bytes.find('"') != std::string_view::npos && !text.ends_with('\\')) last_quote = step;
    text += bytes;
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
