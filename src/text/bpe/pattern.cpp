#include "text/bpe/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/bpe/unicode.h"
#include "text/utf8.h"

namespace tokenmill::bpe {
namespace {

std::string pcre2_message(int code) {
  std::array<char, 256> message{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

[[noreturn]] void refuse_construct(std::string_view construct) {
  fail("'{}' in a pattern is not supported", construct);
}

/// Moves the escape at the start of `rest` to `out`, in PCRE2's spelling.
void translate_escape(std::string_view& rest, std::string& out) {
  const char kind = rest[1];
  size_t size = 2;
  if (std::string_view("wWbBhHvV").find(kind) != std::string_view::npos) {
    refuse_construct(rest.substr(0, 2));
  }
  if (kind == 'u' && rest.size() >= 6) {
    size = 6;
    out += fmt::format("\\x{{{}}}", rest.substr(2, 4));
  } else if (std::string_view("pPx").find(kind) != std::string_view::npos &&
             rest.substr(2).starts_with('{')) {
    size = std::min(rest.find('}'), rest.size() - 1) + 1;
    // To PCRE2 a script's bare name also means the characters it shares with other scripts.
    const bool is_script = kind != 'x' && size > std::string_view("\\p{Lu}").size();
    out += fmt::format("\\{}{{{}{}", kind, is_script ? "sc:" : "", rest.substr(3, size - 3));
  } else {
    out += rest.substr(0, size);
  }
  rest.remove_prefix(size);
}

std::string translate_pattern(std::string_view rest) {
  std::string out;
  int class_depth = 0;  // Oniguruma nests classes; their union is the flattened class.
  while (!rest.empty()) {
    if (rest.size() > 1 && rest[0] == '\\') {
      translate_escape(rest, out);
      continue;
    }
    const std::string_view pair = rest.substr(0, 2);
    if (class_depth > 0 ? pair == "&&" || pair == "[^" || pair == "[:" : pair == "}+") {
      refuse_construct(pair);
    }
    bool nested = false;
    if (rest[0] == '[') nested = class_depth++ > 0;
    if (rest[0] == ']' && class_depth > 0) nested = --class_depth > 0;
    if (!nested) out += rest[0];
    rest.remove_prefix(1);
  }
  // The same matches, without a new attempt from every space of a long run.
  return out == R"(\s+$)" ? R"((?<!\s)\s+$)" : out;
}

}  // namespace

Pattern Pattern::regex(std::string_view source) {
  const std::string translated = translate_pattern(source);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (code == nullptr) fail("cannot read the pattern '{}': {}", source, pcre2_message(error));
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  pattern.has_jit_ = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
  return pattern;
}

std::optional<ByteRange> Pattern::find(std::string_view text, size_t from) const {
  thread_local const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr),
                                                            pcre2_match_data_free);
  thread_local const std::shared_ptr<pcre2_match_context> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Enough to back out of any run, too little for a pattern that explodes.
  const size_t steps = std::min<size_t>(1'000'000 + (32 * text.size()), UINT32_MAX);
  pcre2_set_match_limit(context.get(), static_cast<uint32_t>(steps));

  const auto match = [&](auto function, uint32_t options) {
    return function(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                    options, data.get(), context.get());
  };
  int result = has_jit_ ? match(pcre2_jit_match, 0) : PCRE2_ERROR_JIT_STACKLIMIT;
  // Compiled code has 32 KiB of stack; the interpreter backtracks on the heap.
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
    result = match(pcre2_match, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK);
  }
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) fail<UsageError>("cannot split the text: {}", pcre2_message(result));
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data.get());
  return ByteRange{offsets[0], offsets[1]};
}

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) fail("a pattern is empty");
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

void Pattern::for_each_match(std::string_view text,
                             const std::function<void(ByteRange)>& report) const {
  if (!code_) {
    for (size_t at = text.find(literal_); at != std::string_view::npos;
         at = text.find(literal_, at + literal_.size())) {
      report({at, at + literal_.size()});
    }
    return;
  }
  const std::string shadow = with_stand_ins(text);
  if (!shadow.empty()) text = shadow;
  std::optional<size_t> last_end;
  for (size_t from = 0; from < text.size();) {
    const std::optional<ByteRange> match = find(text, from);
    if (!match) return;
    if (match->end == last_end) {  // An empty match that touches the last one does not count.
      from += first_char(text.substr(from)).size;
      continue;
    }
    report(*match);
    last_end = from = match->end;
  }
}

}  // namespace tokenmill::bpe
