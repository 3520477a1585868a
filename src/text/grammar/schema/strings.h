#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

/// What a schema asks of a string, but for `enum` and `const`.
class StringDemands {
 public:
  StringDemands(SchemaDocument& document, const Demands& demands);

  Count length() const { return length_; }
  bool only_length() const { return patterns_.empty(); }
  bool admits(std::string_view text) const;

  /// Strings that satisfy them. As every length needs its own states, a long limit is shortened.
  Dfa texts(Budget& budget) const;

 private:
  Count length_;
  std::vector<const Dfa*> patterns_;
  bool has_format_ = false;
};

}  // namespace tokenmill::grammar
