#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/arena.h"
#include "text/prompt.h"

namespace tokenmill::jinja {

enum class Origin : uint8_t { kTemplate, kRequest };

class TextBuilder;

/// An immutable UTF-8 string that knows the origin of each byte. Slices share their bytes.
class Text {
 public:
  Text() = default;

  /// `bytes` must outlive the text.
  static Text borrow(std::string_view bytes, Origin origin = Origin::kTemplate);
  static Text copy(std::string_view bytes, Origin origin = Origin::kTemplate);

  std::string_view view() const { return {data_, size_}; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  /// The number of code points.
  size_t length() const;
  /// The offset of code point `index`, or size() if there are fewer.
  size_t offset_of(size_t index) const;

  /// By byte offsets.
  Text slice(size_t begin, size_t end) const;
  Text slice(size_t begin) const { return slice(begin, size_); }

  /// Extends the left side in place if it ends its buffer, so growing a string takes linear time.
  Text operator+(const Text& right) const;

  Origin origin_at(size_t offset) const;

  /// Whether the `safe` filter made it a Markup string, which escapes what is added to it.
  bool is_markup() const { return markup_; }
  Text as_markup(bool markup = true) const;

  Prompt to_prompt() const;

 private:
  friend class TextBuilder;

  /// Calls `visit(begin, end)` for each stretch of this text that came from the request.
  void for_each_request_range(const auto& visit) const;

  const char* data_ = "";
  TextBuilder* builder_ = nullptr;  ///< Holds the origins; without one, all bytes have `origin_`.
  uint32_t offset_ = 0;
  uint32_t size_ = 0;
  Origin origin_ = Origin::kTemplate;
  bool ascii_ = true;  ///< False only means unknown.
  bool markup_ = false;
};

/// An append-only buffer, which texts point into.
class TextBuilder {
 public:
  static TextBuilder& create() { return *Arena::make<TextBuilder>(); }

  TextBuilder& operator<<(const Text& text);
  TextBuilder& operator<<(std::string_view bytes) { return *this << Text::borrow(bytes); }
  void repeat(const Text& text, int64_t count);

  size_t size() const { return bytes_.size(); }
  Text text();

 private:
  friend class Text;

  ArenaVector<char> bytes_;
  ArenaVector<ByteRange> request_ranges_;
  bool ascii_ = true;
};

}  // namespace tokenmill::jinja
