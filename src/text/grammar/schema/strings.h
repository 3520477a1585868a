#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

/// The strings among `values`.
Dfa strings_among(const JsonList& values, Budget& budget);

/// What a schema asks of a string, but for its own `enum` and `const`.
class StringDemands {
 public:
  /// `demands` are not open.
  StringDemands(SchemaDocument& document, const Demands& demands);

  Count length() const { return length_; }
  bool only_length() const { return patterns_.empty() && excluded_.empty(); }
  /// Whatever the demands negate.
  bool admits(std::string_view text) const;

  /// The same for demands that are the same but for what they negate.
  std::string key() const;

  /// Strings that satisfy all but the length.
  Dfa shape(Budget& budget) const;

  /// The length beside a shape. As every length needs its own states, a long limit is shortened.
  Count counted_length() const;

  /// Both together.
  Dfa texts(Budget& budget) const;

 private:
  /// For negated demands, every string that may satisfy them.
  Dfa all_texts(Budget& budget) const;

  Count length_;
  std::vector<const Dfa*> patterns_;
  bool has_format_ = false;
  std::optional<JsonList> values_;  ///< Only of negated demands.
  std::vector<StringDemands> excluded_;
};

}  // namespace tokenmill::grammar
