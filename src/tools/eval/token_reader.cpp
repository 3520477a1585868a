#include "tools/eval/token_reader.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

constexpr size_t kPieceBytes = 64 << 10;
/// How far a token is taken to depend on the text around it.
constexpr size_t kTokenReachBytes = 256;

size_t character_start(std::string_view text, size_t at) {
  while (at > 0 && is_utf8_continuation(text[at])) --at;
  return at;
}

}  // namespace

TokenReader::TokenReader(std::filesystem::path path, const Tokenizer& tokenizer)
    : path_(std::move(path)), tokenizer_(&tokenizer), file_(path_, std::ios::binary) {
  if (!file_) fail("cannot open {}: {}", path_.string(), std::generic_category().message(errno));
  std::error_code no_size;
  const uint64_t size = std::filesystem::file_size(path_, no_size);
  if (!no_size) file_bytes_ = size;
  read_piece();
}

void TokenReader::read(size_t count, std::vector<TokenId>& tokens) {
  while (count > 0) {
    if (next_ == ready_.size()) {
      if (file_.eof()) return;
      read_piece();
    }
    const size_t taken = std::min(count, ready_.size() - next_);
    tokens.insert(tokens.end(), ready_.begin() + next_, ready_.begin() + next_ + taken);
    next_ += taken;
    count -= taken;
  }
}

std::optional<double> TokenReader::estimated_total() const {
  if (!file_bytes_ || bytes_read_ == 0) return std::nullopt;
  return static_cast<double>(tokens_made_) * *file_bytes_ / bytes_read_;
}

void TokenReader::read_piece() {
  const size_t kept = bytes_.size();
  bytes_.resize(kept + kPieceBytes);
  file_.read(bytes_.data() + kept, kPieceBytes);
  if (file_.bad()) {
    fail("cannot read {}: {}", path_.string(), std::generic_category().message(errno));
  }
  bytes_.resize(kept + file_.gcount());
  if (bytes_read_ == 0 && bytes_.starts_with("\xEF\xBB\xBF")) bytes_.erase(0, 3);
  bytes_read_ += file_.gcount();
  append_text();
  encode_text();
}

void TokenReader::append_text() {
  std::string_view rest = bytes_;
  while (!rest.empty()) {
    const Utf8Char next = first_char(rest);
    if (next.status == Utf8Status::incomplete && !file_.eof()) break;
    // UTF-16 and binary files are full of NULs, which UTF-8 would allow.
    if (next.status != Utf8Status::valid || next.code == 0) {
      fail<UsageError>("{} is not UTF-8 text: line {} has the byte {:#04x}; save it as UTF-8",
                       path_.string(), line_, static_cast<uint8_t>(rest.front()));
    }
    const bool after_carriage_return = std::exchange(after_carriage_return_, next.code == '\r');
    if (next.code != '\r' && next.code != '\n') {
      text_ += rest.substr(0, next.size);
    } else if (next.code == '\r' || !after_carriage_return) {
      text_ += '\n';
      ++line_;
    }
    rest.remove_prefix(next.size);
  }
  bytes_.erase(0, bytes_.size() - rest.size());
}

// The next piece starts a little before the cut, so that the tokenizer neither takes the cut for
// the start of a text, where it may add a space, nor misses what came before it.
void TokenReader::encode_text() {
  const size_t cut = file_.eof() ? text_.size() : stable_cut();
  ready_ = encode(0, cut);
  next_ = std::min(lead_tokens_, ready_.size());
  tokens_made_ += ready_.size() - next_;
  if (file_.eof()) return;
  const size_t lead = character_start(text_, cut - kTokenReachBytes);
  lead_tokens_ = encode(lead, cut).size();
  text_.erase(0, lead);
}

/// A place near the end where the text that follows changes no token before it.
size_t TokenReader::stable_cut() const {
  const size_t end = text_.size();
  size_t cut = end - kTokenReachBytes;
  for (size_t tries = 0; tries < kTokenReachBytes; ++tries) {
    cut = character_start(text_, cut - 1);
    const size_t lead = character_start(text_, cut - kTokenReachBytes);
    const std::vector<TokenId> before = encode(lead, cut);
    const std::vector<TokenId> whole = encode(lead, end);
    if (std::ranges::mismatch(before, whole).in1 == before.end()) break;
  }
  return cut;
}

std::vector<TokenId> TokenReader::encode(size_t begin, size_t end) const {
  return tokenizer_->encode(std::string_view(text_).substr(begin, end - begin),
                            {.add_special = false, .parse_special = false});
}

}  // namespace tokenmill
