#include "tools/batch/line_reader.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace tokenmill::batch {

LineReader::LineReader(const std::filesystem::path& path)
    : name_(path == "-" ? "standard input" : path.string()),
      file_(stdin, [](std::FILE*) { return 0; }) {
  if (path != "-") file_ = {std::fopen(path.c_str(), "rbe"), std::fclose};
  if (!file_) fail("cannot open {}: {}", name_, std::generic_category().message(errno));
  struct stat status{};
  if (fstat(fileno(file_.get()), &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
}

int LineReader::next_byte() {
  const int byte = getc_unlocked(file_.get());
  if (byte != EOF) {
    ++position_;
  } else if (std::ferror(file_.get()) != 0) {
    fail("cannot read {}: {}", name_, std::generic_category().message(errno));
  } else {
    size_ = position_;
  }
  return byte;
}

bool LineReader::read_line(Line& line) {
  int byte = next_byte();
  if (after_carriage_return_ && byte == '\n') byte = next_byte();
  if (byte == EOF) return false;
  line = {.number = ++lines_};
  for (; byte != EOF && byte != '\n' && byte != '\r'; byte = next_byte()) {
    line.too_long = line.text.size() == kMaxLineBytes;
    if (!line.too_long) line.text += static_cast<char>(byte);
  }
  after_carriage_return_ = byte == '\r';
  return true;
}

std::optional<Line> LineReader::next() {
  for (Line line; read_line(line);) {
    std::string& text = line.text;
    if (line.number == 1) {
      if (text.starts_with("\x1F\x8B"))
        fail("{} is compressed; pipe it through zcat to -i -", name_);
      if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
        fail("{} is in UTF-16 or UTF-32; save it as UTF-8", name_);
      }
    }
    // Joining files leaves their marks in the middle.
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    if (line.too_long || text.find_first_not_of(" \t") != std::string::npos) return line;
  }
  return std::nullopt;
}

std::optional<uint64_t> LineReader::bytes_left() const {
  if (!size_) return std::nullopt;
  return *size_ - std::min(*size_, position_);
}

}  // namespace tokenmill::batch
