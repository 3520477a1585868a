#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <array>

namespace tokenmill::jinja::unicode {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= first && category <= last;
}

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= 0x09 && code <= 0x0D) || (code >= 0x1C && code <= 0x20);
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= 0x0A && code <= 0x0D) || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool is_alpha(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_decimal(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_digit(char32_t code) {
  const bool raised = code == 0xB2 || code == 0xB3 || code == 0xB9 || code == 0x2070 ||
                      (code >= 0x2074 && code <= 0x2079);
  const bool lowered = code >= 0x2080 && code <= 0x2089;
  const bool circled = code >= 0x2460 && code <= 0x2468;
  return is_decimal(code) || raised || lowered || circled;
}

bool is_numeric(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_alnum(char32_t code) {
  return is_alpha(code) || is_numeric(code);
}

bool is_word(char32_t code) {
  return code == '_' || is_alnum(code);
}

bool is_lower(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool is_upper(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_cased(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::string convert(char32_t code, Case target) {
  const auto original = static_cast<int32_t>(code);
  if (target == Case::kLower)
    return code == 0x130 ? "i\u0307" : to_utf8(utf8proc_tolower(original));
  // utf8proc has one-to-many mappings only for folding; the upper-case ones follow from them.
  std::array<int32_t, 4> parts{original};
  ptrdiff_t count = 1;
  if (target == Case::kFolded || is_lower(code)) {
    count =
        utf8proc_decompose_char(original, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
    if (count == 1 && target != Case::kFolded) parts[0] = original;
  }
  std::string result;
  for (ptrdiff_t i = 0; i < count; ++i) {
    int32_t part = parts[i];
    if (target == Case::kUpper) part = utf8proc_toupper(part);
    if (target == Case::kTitle && i == 0) part = utf8proc_totitle(part);
    result += to_utf8(part);
  }
  return result;
}

}  // namespace tokenmill::jinja::unicode
