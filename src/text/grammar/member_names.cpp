#include "text/grammar/member_names.h"

#include <algorithm>
#include <string_view>

#include "text/utf8.h"

namespace tokenmill::grammar {
namespace {

void read_name_escape(MemberNames::Cursor& cursor, char byte) {
  constexpr std::string_view kLetters = "bfnrt";
  constexpr std::string_view kMeanings = "\b\f\n\r\t";
  constexpr int kUnitEscapeBytes = 6;
  if (++cursor.escape == 2) {
    cursor.unit = 0;
    if (byte == 'u') return;
    const size_t letter = kLetters.find(byte);
    cursor.name += letter == std::string_view::npos ? byte : kMeanings[letter];
    cursor.escape = 0;
    return;
  }
  cursor.unit = 16 * cursor.unit + (byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10);
  if (cursor.escape < kUnitEscapeBytes) return;
  cursor.escape = 0;
  if ((cursor.unit & 0xFC00) == 0xD800) {
    cursor.high_surrogate = cursor.unit;
  } else if ((cursor.unit & 0xFC00) == 0xDC00) {
    append_utf8(cursor.name,
                0x10000 + ((cursor.high_surrogate & 0x3FF) << 10) + (cursor.unit & 0x3FF));
  } else {
    append_utf8(cursor.name, cursor.unit);
  }
}

}  // namespace

bool MemberNames::read(Cursor& cursor, char byte) const {
  const bool in_name = cursor.phase == Phase::in_name;
  if (!in_name && cursor.phase != Phase::in_value) {
    read_structure(cursor, byte);
  } else if (cursor.escape > 0 && in_name) {
    read_name_escape(cursor, byte);
  } else if (cursor.escape > 0 || byte == '\\') {
    cursor.escape = cursor.escape > 0 ? 0 : 1;
  } else if (byte != '"') {
    if (in_name) cursor.name += byte;
  } else {
    cursor.phase = Phase::between;
    if (!in_name) return true;
    Name name(cursor.depth(), std::exchange(cursor.name, {}));
    if (cursor.opened.empty() && names_.contains(name)) return false;
    if (std::ranges::find(cursor.added, name) != cursor.added.end()) return false;
    cursor.added.push_back(std::move(name));
  }
  return true;
}

void MemberNames::read_structure(Cursor& cursor, char byte) const {
  if (byte == '"') {
    cursor.phase = cursor.phase == Phase::before_name ? Phase::in_name : Phase::in_value;
  } else if (byte == '{' || byte == '[') {
    cursor.opened += byte;
    cursor.phase = byte == '{' ? Phase::before_name : Phase::between;
  } else if (byte == ',') {
    const char bracket = cursor.opened.empty() ? brackets_[cursor.kept - 1] : cursor.opened.back();
    cursor.phase = bracket == '{' ? Phase::before_name : Phase::between;
  } else if (byte == '}' || byte == ']') {
    std::erase_if(cursor.added, [&](const Name& name) { return name.first == cursor.depth(); });
    if (cursor.opened.empty()) {
      --cursor.kept;
    } else {
      cursor.opened.pop_back();
    }
    cursor.phase = cursor.depth() == 0 ? Phase::outside : Phase::between;
  }
}

bool MemberNames::may_repeat(const Cursor& cursor) const {
  if (cursor.phase != Phase::before_name && cursor.phase != Phase::in_name) return false;
  const auto continues = [&](const Name& name) {
    return name.first == cursor.depth() && name.second.starts_with(cursor.name);
  };
  if (std::ranges::any_of(cursor.added, continues)) return true;
  if (!cursor.opened.empty()) return false;
  const auto next = names_.lower_bound({cursor.depth(), cursor.name});
  return next != names_.end() && continues(*next);
}

void MemberNames::commit(Cursor& cursor) {
  names_.erase(names_.lower_bound({cursor.kept + 1, ""}), names_.end());
  for (Name& name : cursor.added) names_.insert(std::move(name));
  brackets_.resize(cursor.kept);
  brackets_ += cursor.opened;
  cursor.kept = brackets_.size();
  cursor.opened.clear();
  cursor.added.clear();
}

}  // namespace tokenmill::grammar
