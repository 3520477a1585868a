#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/vocabulary.h"

namespace tokenmill::bpe {

/// tokenizer.json with its two long tables taken out. As a JSON tree they would take several times
/// the time and memory.
struct JsonTables {
  StringTable pieces;
  std::vector<double> scores;  ///< If the vocabulary is a list of [piece, score].
  StringTable merges;          ///< Those written "left right".
  StringTable merge_parts;     ///< Those written ["left", "right"], flattened.
  std::string rest;            ///< JSON text, with model.vocab and model.merges empty.

  Vocabulary take_vocabulary();
};

JsonTables extract_json_tables(std::string_view text);

}  // namespace tokenmill::bpe
