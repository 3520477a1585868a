#include "cli/chat/history_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <sstream>
#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxHistoryEntryBytes = 16 << 10;
constexpr size_t kMaxHistoryFileBytes = 256 << 20;

std::string history_line(const std::string& entry) {
  return dump_json(entry) + "\n";
}

}  // namespace

std::filesystem::path HistoryFile::default_path() {
  // The version is in the name, so that a later format can live beside this one.
  const std::filesystem::path name = "tokenmill/history-v1.jsonl";
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && *state == '/') return state / name;
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home != '/') return {};
  return std::filesystem::path(home) / ".local/state" / name;
}

std::vector<std::string> HistoryFile::load() {
  std::vector<std::string> entries;
  try {
    if (path_.empty() || !std::filesystem::exists(path_)) return entries;
    const std::string text = read_file(path_, kMaxHistoryFileBytes);
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with('"')) continue;
      try {
        entries.push_back(parse_json(line, "the line").get<std::string>());
      } catch (const UsageError&) {
        continue;
      }
    }
    // Seldom, since a rewrite may miss what another chat adds meanwhile.
    const bool rewrite =
        std::ssize(entries) > 2 * kHistoryEntries || (!text.empty() && !text.ends_with('\n'));
    if (std::ssize(entries) > kHistoryEntries) {
      entries.erase(entries.begin(), entries.end() - kHistoryEntries);
    }
    if (rewrite) {
      using std::filesystem::perms;
      make_private_folder();
      AtomicFile file(path_);
      for (const std::string& entry : entries) file.write(history_line(entry));
      file.commit();
      std::filesystem::permissions(path_, perms::owner_read | perms::owner_write);
    }
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  return entries;
}

void HistoryFile::add(const std::string& entry) {
  if (path_.empty() || entry.starts_with(' ') || entry.size() > kMaxHistoryEntryBytes) return;
  try {
    make_private_folder();
    const std::string line = history_line(entry);
    const int file = open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) fail("{}", std::generic_category().message(errno));
    const bool whole = write(file, line.data(), line.size()) == std::ssize(line);
    if (close(file) != 0 || !whole) fail("the write failed");
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

void HistoryFile::make_private_folder() const {
  std::filesystem::create_directories(path_.parent_path());
  std::filesystem::permissions(path_.parent_path(), std::filesystem::perms::owner_all);
}

void HistoryFile::give_up(const char* cause) {
  log_warning("no history is kept in {}: {}", path_.string(), cause);
  path_.clear();
}

}  // namespace tokenmill
