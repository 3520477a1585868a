#pragma once

#include <cstdint>
#include <string_view>

namespace tokenmill::grammar {

/// A keyword of any draft that can make a value invalid. All others are annotations.
struct Keyword {
  enum class Role : uint8_t {
    assertion,   ///< It is about the value itself, or about its members or elements.
    applicator,  ///< It puts other schemas on the same value.
    unsupported,
  };

  std::string_view name;
  Role role;
  int last_level;  ///< Of Leniency, at which it is still enforced.
};

/// Null for an annotation.
const Keyword* find_keyword(std::string_view name);

}  // namespace tokenmill::grammar
