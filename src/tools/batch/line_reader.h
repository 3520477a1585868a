#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace tokenmill::batch {

/// Room for a recording of 25 MB in base64.
inline constexpr size_t kMaxLineBytes = size_t{40} << 20;

struct Line {
  uint64_t number = 0;  ///< From 1, as an editor counts.
  std::string text;
  bool too_long = false;  ///< Then `text` is only its start.
};

/// Reads a file or pipe once, a line at a time. LF, CRLF and CR end a line; blank lines and byte
/// order marks are skipped.
class LineReader {
 public:
  /// "-" is standard input.
  explicit LineReader(const std::filesystem::path& path);

  std::optional<Line> next();

  /// Empty if the size is unknown, as a pipe's is until it ends.
  std::optional<uint64_t> bytes_left() const;

 private:
  int next_byte();
  bool read_line(Line& line);

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::optional<uint64_t> size_;
  uint64_t position_ = 0;
  uint64_t lines_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace tokenmill::batch
