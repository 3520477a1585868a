#pragma once

#include <vector>

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

/// What a schema asks of a number.
class NumberDemands {
 public:
  NumberDemands(SchemaDocument& document, const Demands& demands);

  bool any() const { return !bounds_.empty() || !divisors_.empty(); }
  bool admits(const Json& number) const;

  /// Numbers that satisfy them, also once they are rounded to doubles. Their digits are limited,
  /// so that every number ends.
  Dfa texts(bool fractions, Budget& budget) const;

 private:
  struct Bound {
    const Json* value;
    int side;  ///< 1 if numbers must be above it, -1 if below.
    bool exclusive;
  };

  std::vector<Bound> bounds_;
  std::vector<int> divisors_;
};

}  // namespace tokenmill::grammar
