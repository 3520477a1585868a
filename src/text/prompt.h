#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tokenmill {

struct ByteRange {
  size_t begin;
  size_t end;

  bool operator==(const ByteRange&) const = default;
};

/// A rendered chat, which remembers what the template wrote and what the request supplied.
struct Prompt {
  std::string text;
  /// Ascending, disjoint ranges that came from the request. No special token may overlap one.
  std::vector<ByteRange> user_text;
  /// The request's image parts, numbered from 0, in the order that the template was given them.
  std::vector<int> images;
};

}  // namespace tokenmill
