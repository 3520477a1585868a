#pragma once

#include <string>

namespace tokenmill::grammar {

/// A string's `format`, as two patterns for whole texts.
struct StringFormat {
  std::string common;    ///< All that it matches is valid.
  std::string possible;  ///< It matches all that is valid.
};

/// Null for a format that is only an annotation.
const StringFormat* find_string_format(const std::string& name);

}  // namespace tokenmill::grammar
