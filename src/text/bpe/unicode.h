#pragma once

#include <string>
#include <string_view>

// Ids must equal those of `tokenizers`, whose patterns know Unicode 16 and whose normalizers know
// Unicode 9, whatever versions the installed PCRE2 (14 or later) and utf8proc know.
namespace tokenmill::bpe {

/// A copy of valid UTF-8 `text` in which each character that PCRE2 may class wrongly has given way
/// to a near one of the right category and the same length. Empty if there is no such character.
std::string with_stand_ins(std::string_view text);

/// Whether normalizing leaves `code` as it is, with nothing composed or reordered across it.
bool is_normalization_barrier(char32_t code);

// BERT's classes, as `tokenizers` has them from Unicode 8.
bool is_control(char32_t code);
bool is_nonspacing_mark(char32_t code);
bool is_cjk_ideograph(char32_t code);

bool is_whitespace(char32_t code);
bool is_word_char(char32_t code);

}  // namespace tokenmill::bpe
