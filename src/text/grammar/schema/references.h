#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "base/json_fwd.h"
#include "text/grammar/budget.h"

namespace tokenmill::grammar {

/// Finds what a `$ref` names within one schema. Nothing is ever fetched.
class References {
 public:
  /// Both must outlive this.
  References(const Json& root, Budget& budget);

  /// `holder` is the schema that has the `$ref`. Null if there is no such schema.
  const Json* resolve(const Json& holder, const std::string& reference);

 private:
  void index(const Json& schema, const std::string* base);
  const Json* follow_pointer(const Json* at, std::string_view pointer);

  Budget& budget_;
  std::map<std::string, const Json*> named_;  ///< By URI; an anchor's has a fragment.
  std::unordered_map<const Json*, const std::string*> bases_;  ///< Into the keys of `named_`.
};

}  // namespace tokenmill::grammar
