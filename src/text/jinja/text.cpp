#include "text/jinja/text.h"

#include "text/jinja/unicode.h"

namespace tokenmill::jinja {

Text Text::borrow(std::string_view bytes, Origin origin) {
  if (bytes.size() > INT32_MAX) fail<LimitError>("a string is longer than {} bytes", INT32_MAX);
  Text text;
  if (!bytes.empty()) text.data_ = bytes.data();
  text.size_ = static_cast<uint32_t>(bytes.size());
  text.origin_ = origin;
  text.ascii_ = std::all_of(bytes.begin(), bytes.end(), [](char c) { return (c & 0x80) == 0; });
  return text;
}

Text Text::copy(std::string_view bytes, Origin origin) {
  auto* const data = static_cast<char*>(Arena::allocate(bytes.size()));
  std::copy(bytes.begin(), bytes.end(), data);
  return borrow({data, bytes.size()}, origin);
}

size_t Text::length() const {
  if (ascii_) return size_;
  Arena::spend(size_ / 8);
  size_t count = 0;
  for (std::string_view rest = view(); !rest.empty(); take_char(rest)) ++count;
  return count;
}

size_t Text::offset_of(size_t index) const {
  if (ascii_) return std::min(index, size());
  size_t offset = 0;
  for (; index > 0 && offset < size_; --index) offset += unicode::at(view(), offset).size;
  Arena::spend(offset / 8);
  return offset;
}

Text Text::slice(size_t begin, size_t end) const {
  Text part = *this;
  part.data_ += begin;
  part.offset_ += static_cast<uint32_t>(begin);
  part.size_ = static_cast<uint32_t>(end - begin);
  return part;
}

Text Text::operator+(const Text& right) const {
  if (right.empty()) return as_markup(false);
  if (empty()) return right.as_markup(false);
  if (builder_ != nullptr && offset_ + size_ == builder_->size()) {
    return (*builder_ << right).text().slice(offset_);
  }
  TextBuilder& sum = TextBuilder::create();
  sum.bytes_.reserve(size() + right.size());
  return (sum << *this << right).text();
}

void Text::for_each_request_range(const auto& visit) const {
  if (empty()) return;
  if (origin_ == Origin::kRequest) visit(0, size());
  if (builder_ == nullptr) return;
  // A copy of the bounds, as `visit` may add to the same builder.
  const std::span<const ByteRange> all = builder_->request_ranges_.span();
  auto range = std::ranges::upper_bound(all, offset_, {}, &ByteRange::end);
  for (; range != all.end() && range->begin < offset_ + size_; ++range) {
    visit(std::max<size_t>(range->begin, offset_) - offset_,
          std::min(range->end - offset_, size()));
  }
}

Origin Text::origin_at(size_t offset) const {
  Origin origin = Origin::kTemplate;
  slice(offset, offset + 1).for_each_request_range([&](size_t, size_t) {
    origin = Origin::kRequest;
  });
  return origin;
}

Text Text::as_markup(bool markup) const {
  Text text = *this;
  text.markup_ = markup;
  return text;
}

Prompt Text::to_prompt() const {
  Prompt prompt{std::string(view()), {}};
  for_each_request_range(
      [&](size_t begin, size_t end) { prompt.user_text.push_back({begin, end}); });
  return prompt;
}

TextBuilder& TextBuilder::operator<<(const Text& text) {
  if (text.empty()) return *this;
  const size_t start = size();
  bytes_.append(text.view());
  ascii_ = ascii_ && text.ascii_;
  text.for_each_request_range([&](size_t begin, size_t end) {
    if (!request_ranges_.empty() && request_ranges_.back().end == start + begin) {
      request_ranges_.back().end = start + end;
    } else {
      request_ranges_.push_back({start + begin, start + end});
    }
  });
  return *this;
}

void TextBuilder::repeat(const Text& text, int64_t count) {
  if (text.empty() || count <= 0) return;
  Arena::spend(count);
  bytes_.reserve(size() + text.size() * count);
  for (int64_t i = 0; i < count; ++i) *this << text;
}

Text TextBuilder::text() {
  Text text;
  if (bytes_.empty()) return text;
  text.data_ = bytes_.begin();
  text.builder_ = this;
  text.size_ = static_cast<uint32_t>(size());
  text.ascii_ = ascii_;
  return text;
}

}  // namespace tokenmill::jinja
