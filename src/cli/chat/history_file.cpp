#include "cli/chat/history_file.h"

#include <cstdlib>
#include <memory>
#include <sstream>

#include "base/append_file.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/output_file.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxHistoryEntryBytes = 16 << 10;
constexpr size_t kMaxHistoryFileBytes = 256 << 20;

std::string history_line(const std::string& entry) {
  return dump_json(entry) + "\n";
}

/// Opens and locks the file, so that no chat adds to one that another is replacing.
std::unique_ptr<AppendFile> take_history(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  std::filesystem::permissions(path.parent_path(), std::filesystem::perms::owner_all);
  auto file = std::make_unique<AppendFile>(path, AppendFile::Readers::owner);
  file->lock();
  if (is_regular_file(path)) file->make_private();
  return file;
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
    const auto file = take_history(path_);
    std::istringstream lines(read_file(path_, kMaxHistoryFileBytes));
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with('"')) continue;
      try {
        entries.push_back(parse_json(line, "the line").get<std::string>());
      } catch (const UsageError&) {
        continue;
      }
    }
    const bool rewrite = std::ssize(entries) > 2 * kHistoryEntries;
    if (std::ssize(entries) > kHistoryEntries) {
      entries.erase(entries.begin(), entries.end() - kHistoryEntries);
    }
    if (rewrite) {
      OutputFile shorter(path_);
      for (const std::string& entry : entries) shorter.write(history_line(entry));
      shorter.commit();
    }
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  return entries;
}

void HistoryFile::add(const std::string& entry) {
  if (path_.empty() || entry.starts_with(' ') || entry.size() > kMaxHistoryEntryBytes) return;
  try {
    const auto file = take_history(path_);
    const bool torn = file->size() > 0 && file->read(file->size() - 1, 1) != "\n";
    file->append((torn ? "\n" : "") + history_line(entry));
  } catch (const std::exception& error) {
    give_up(error.what());
  }
}

void HistoryFile::give_up(const char* cause) {
  log_warning("no history is kept in {}: {}", path_.string(), cause);
  path_.clear();
}

}  // namespace tokenmill
