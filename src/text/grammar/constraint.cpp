#include "text/grammar/constraint.h"

#include "base/json.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/compiler.h"

namespace tokenmill::grammar {
namespace {

Dfa choices_of(const Json& list, Budget& budget) {
  std::vector<std::string> words;
  for (const Json& word : list) {
    if (word.is_string()) words.push_back(word.get<std::string>());
  }
  if (!list.is_array() || words.size() != list.size()) {
    fail<UsageError>("the choices must be an array of strings");
  }
  return Dfa::of_words(words, budget);
}

}  // namespace

Rule add_constraint(Builder& builder, const Constraint& constraint) {
  if (constraint.kind == Constraint::Kind::json_schema) {
    return add_schema(builder, parse_json(constraint.text, "the schema"), Notation::json,
                      constraint.strict);
  }
  if (constraint.kind == Constraint::Kind::ebnf) return add_ebnf(builder, constraint.text);
  const Dfa texts = constraint.kind == Constraint::Kind::regex
                        ? compile_regex(constraint.text, Match::whole, builder.budget())
                        : choices_of(parse_json(constraint.text, "the choices"), builder.budget());
  return builder.rule_of([&](Node from) { return builder.text(from, texts, Spelling::plain); });
}

}  // namespace tokenmill::grammar
