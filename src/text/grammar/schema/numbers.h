#pragma once

#include <string>
#include <vector>

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

/// What a schema asks of a number, but for its own `enum` and `const`.
class NumberDemands {
 public:
  /// `multipleOf`, as `digits` times a power of ten.
  struct Divisor {
    int digits;
    int power;
  };

  /// `demands` are not open.
  NumberDemands(SchemaDocument& document, const Demands& demands);

  /// Whatever the demands negate.
  bool admits(const Json& number) const;

  /// The same for demands that are the same but for what they negate.
  std::string key() const;

  /// Numbers that satisfy them, also once they are rounded to doubles. Their digits are limited,
  /// so that every number ends.
  Dfa texts(bool fractions, Budget& budget) const;

  /// How many different values those have, up to `enough`.
  int64_t count(bool fractions, int64_t enough, Budget& budget) const;

  void keep_only_bounds();

 private:
  struct Bound {
    const Json* value;
    int side;  ///< 1 if numbers must be above it, -1 if below.
    bool exclusive;
  };

  Dfa spellings(bool fractions, Budget& budget) const;
  /// Those of `numbers`, which have no exponent, that meet the bounds and the divisors.
  Dfa narrow(Dfa numbers, bool may_be_rounded, Budget& budget) const;

  std::vector<Bound> bounds_;
  std::vector<Divisor> divisors_;
  bool in_set_;
  std::vector<NumberDemands> excluded_;
  std::string pattern_;  ///< Only of negated demands: what their type and constants allow.
};

}  // namespace tokenmill::grammar
