// multipart/form-data, as RFC 7578 and RFC 2046 have it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tokenmill {

inline constexpr size_t kMaxFormParts = 256;

struct FormPart {
  std::string name;
  std::string_view content;  ///< Inside the body.
};

/// Whether a Content-Type header announces such a body.
bool is_multipart_form(std::string_view content_type);

/// Throws UsageError. The time is linear in the body's size.
std::vector<FormPart> parse_multipart_form(std::string_view content_type, std::string_view body);

}  // namespace tokenmill
