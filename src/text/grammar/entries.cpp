#include "text/grammar/entries.h"

#include <algorithm>
#include <string_view>

#include "text/utf8.h"

namespace tokenmill::grammar {
namespace {

void add_to_string(Entries::Cursor& cursor, std::string_view bytes) {
  if (cursor.phase == Entries::Phase::in_name) cursor.name += bytes;
  if (!cursor.sets.empty()) cursor.element.add_to_string(bytes);
}

void read_string_escape(Entries::Cursor& cursor, char byte) {
  constexpr std::string_view kLetters = "bfnrt";
  constexpr std::string_view kMeanings = "\b\f\n\r\t";
  constexpr int kUnitEscapeBytes = 6;
  if (++cursor.escape == 2) {
    if (byte == 'u') return;
    const size_t letter = kLetters.find(byte);
    add_to_string(cursor, {letter == std::string_view::npos ? &byte : &kMeanings[letter], 1});
    cursor.escape = 0;
    return;
  }
  cursor.unit = 16 * cursor.unit + (byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10);
  if (cursor.escape < kUnitEscapeBytes) return;
  cursor.escape = 0;
  const char32_t unit = std::exchange(cursor.unit, 0);
  if ((unit & 0xFC00) == 0xD800) {
    cursor.high_surrogate = unit;
  } else if ((unit & 0xFC00) == 0xDC00) {
    const char32_t high = std::exchange(cursor.high_surrogate, 0);
    add_to_string(cursor, to_utf8(0x10000 + ((high & 0x3FF) << 10) + (unit & 0x3FF)));
  } else {
    add_to_string(cursor, to_utf8(unit));
  }
}

}  // namespace

size_t Entries::Cursor::bytes() const {
  constexpr size_t kBytesPerEntry = 256;
  size_t total = name.size() + sets.size() * (element.size() + kBytesPerEntry / 4);
  for (const Entry& entry : added) total += kBytesPerEntry + entry.second.size();
  return total;
}

bool Entries::add(Cursor& cursor, std::string text) const {
  Entry entry(cursor.depth(), std::move(text));
  if (cursor.opened.empty() && entries_.contains(entry)) return false;
  if (std::ranges::find(cursor.added, entry) != cursor.added.end()) return false;
  cursor.added.push_back(std::move(entry));
  return true;
}

bool Entries::read(Cursor& cursor, char byte, bool opens_set) const {
  if (!cursor.in_string()) return read_structure(cursor, byte, opens_set);
  if (cursor.escape > 0) {
    read_string_escape(cursor, byte);
  } else if (byte == '\\') {
    cursor.escape = 1;
  } else if (byte != '"') {
    add_to_string(cursor, {&byte, 1});
  } else {
    if (!cursor.sets.empty()) cursor.element.add(byte);
    if (std::exchange(cursor.phase, Phase::between) == Phase::in_name) {
      return add(cursor, std::exchange(cursor.name, {}));
    }
  }
  return true;
}

bool Entries::read_structure(Cursor& cursor, char byte, bool opens_set) const {
  const auto element = [&] { return cursor.element.from(cursor.sets.back().start); };
  const bool ends_element = cursor.between_elements() && (byte == ',' || byte == ']');
  if (ends_element && !add(cursor, std::string(element()))) return false;
  if (ends_element && byte == ']') cursor.sets.pop_back();
  if (!cursor.sets.empty()) cursor.element.add(byte);
  if (ends_element && cursor.sets.size() == (byte == ',' ? 1U : 0U)) cursor.element = {};
  if (ends_element && byte == ',') cursor.sets.back().start = cursor.element.size();

  follow_brackets(cursor, byte);
  if (opens_set) cursor.sets.push_back({cursor.depth(), cursor.element.size()});
  const bool closes_element = (byte == '}' || byte == ']') && cursor.between_elements();
  return !closes_element || add(cursor, ElementText::digest(element()));
}

void Entries::follow_brackets(Cursor& cursor, char byte) const {
  if (byte == '"') {
    cursor.phase = cursor.phase == Phase::before_name ? Phase::in_name : Phase::in_value;
  } else if (byte == '{' || byte == '[') {
    cursor.opened += byte;
    cursor.phase = byte == '{' ? Phase::before_name : Phase::between;
  } else if (byte == ',') {
    const char bracket = cursor.opened.empty() ? brackets_[cursor.kept - 1] : cursor.opened.back();
    cursor.phase = bracket == '{' ? Phase::before_name : Phase::between;
  } else if (byte == '}' || byte == ']') {
    std::erase_if(cursor.added, [&](const Entry& entry) { return entry.first == cursor.depth(); });
    if (cursor.opened.empty()) {
      --cursor.kept;
    } else {
      cursor.opened.pop_back();
    }
    cursor.phase = cursor.depth() == 0 ? Phase::outside : Phase::between;
  }
}

bool Entries::starts_entry(const Cursor& cursor, size_t depth, std::string_view text) const {
  const auto continues = [&](const Entry& entry) {
    return entry.first == depth && entry.second.starts_with(text);
  };
  if (std::ranges::any_of(cursor.added, continues)) return true;
  if (depth > cursor.kept) return false;
  const auto next = entries_.lower_bound({depth, std::string(text)});
  return next != entries_.end() && continues(*next);
}

bool Entries::may_repeat(const Cursor& cursor) const {
  const bool at_name = cursor.phase == Phase::before_name || cursor.phase == Phase::in_name;
  if (at_name && starts_entry(cursor, cursor.depth(), cursor.name)) return true;
  return std::ranges::any_of(cursor.sets, [&](const OpenSet& set) {
    return starts_entry(cursor, set.depth, cursor.element.from(set.start));
  });
}

void Entries::commit(Cursor& cursor) {
  entries_.erase(entries_.lower_bound({cursor.kept + 1, ""}), entries_.end());
  for (Entry& entry : cursor.added) entries_.insert(std::move(entry));
  brackets_.resize(cursor.kept);
  brackets_ += cursor.opened;
  cursor.kept = brackets_.size();
  cursor.opened.clear();
  cursor.added.clear();
}

}  // namespace tokenmill::grammar
