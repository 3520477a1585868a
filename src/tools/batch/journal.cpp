#include "tools/batch/journal.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace tokenmill::batch {
namespace {

constexpr std::string_view kJournalMagic = "tokenmill batch journal ";
constexpr std::string_view kJournalVersion = "1 ";
constexpr size_t kDigestField = Digest::kHexDigits + 1;
constexpr size_t kStatusField = 4;
/// A killed process loses nothing that it wrote. This bounds what a power cut does.
constexpr std::chrono::seconds kSyncInterval(5);

[[noreturn]] void fail_as_no_journal(const std::filesystem::path& path) {
  fail("{} is not a batch journal; move it away, or choose another output", path.string());
}

std::filesystem::path regular_or_absent(const std::filesystem::path& path) {
  if (exists(path) && !is_regular_file(path)) fail_as_no_journal(path);
  return path;
}

}  // namespace

Journal::Journal(const std::filesystem::path& path)
    : file_(regular_or_absent(path), AppendFile::Readers::owner) {
  file_.lock([&] { fail("another run is writing this output: it holds {}", path.string()); });
}

Journal::~Journal() {
  std::error_code ignored;
  if (worthless_ || file_size(file_.path(), ignored) == 0) {
    std::filesystem::remove(file_.path(), ignored);
  }
}

void Journal::begin(const Json& settings, bool restart) {
  const std::string start = file_.read(0, std::min<uint64_t>(file_.size(), kJournalMagic.size()));
  if (!kJournalMagic.starts_with(start)) fail_as_no_journal(file_.path());
  file_.make_private();
  const std::string our_header =
      fmt::format("{}{}{}\n", kJournalMagic, kJournalVersion, dump_json(settings));
  std::ifstream lines(file_.path(), std::ios::binary);
  std::string header;
  const bool has_records = std::getline(lines, header) && lines.peek() != EOF;
  if (has_records && restart) {
    new_header_ = our_header;
    return;
  }
  uint64_t end = 0;
  if (has_records) {
    require_settings(header, settings);
    end = read_records(lines, header.size() + 1);
  }
  if (!lines.is_open() || lines.bad()) fail("cannot read {}", file_.path().string());
  file_.truncate(end);
  if (end == 0) file_.append(our_header);
  unclaimed_ =
      std::ranges::count_if(places_, [](const auto& each) { return each.second.unclaimed; });
  worthless_ = unclaimed_ == 0;
}

void Journal::require_settings(const std::string& header, const Json& settings) const {
  const std::string name = file_.path().string();
  const std::string_view rest = std::string_view(header).substr(kJournalMagic.size());
  if (!rest.starts_with(kJournalVersion)) {
    fail<UsageError>("{} is from a newer tokenmill; resume with that, or discard it with --restart",
                     name);
  }
  const Json earlier = Json::parse(rest.substr(kJournalVersion.size()), nullptr, false);
  if (!earlier.is_object()) fail("{} is damaged; discard it with --restart", name);
  std::vector<std::string> changed;
  // Settings that a later release adds are not in older journals.
  for (const auto& [key, value] : earlier.items()) {
    if (settings.value(key, Json()) != value) changed.push_back(key);
  }
  if (changed.empty()) return;
  fail<UsageError>(
      "{} holds answers that were made with another {}; go back to that to resume, or discard them "
      "with --restart",
      name, fmt::join(changed, ", "));
}

uint64_t Journal::read_records(std::istream& lines, uint64_t offset) {
  uint64_t end = offset;
  // At the end of the file, the line had no line feed.
  for (std::string line; std::getline(lines, line) && !lines.eof(); offset += line.size() + 1) {
    if (line.size() < 2 * kDigestField + kStatusField) continue;
    const std::string_view record = std::string_view(line).substr(kDigestField);
    if (Digest::from_hex(line.substr(0, Digest::kHexDigits)) != Digest::of(record)) continue;
    end = offset + line.size() + 1;
    const auto request = Digest::from_hex(record.substr(0, Digest::kHexDigits));
    if (!request || record[kDigestField] == '5') continue;
    places_[*request] = {offset + 2 * kDigestField, record.size() - kDigestField,
                         record[kDigestField] == '2'};
  }
  return end;
}

Reply Journal::reply(const Digest& request) const {
  if (const auto held = held_back_.find(request); held != held_back_.end()) return held->second;
  const Place& place = places_.at(request);
  const std::string text = file_.read(place.offset, place.size);
  return {std::stoi(text.substr(0, kStatusField)), text.substr(kStatusField)};
}

void Journal::claim(const Digest& request) {
  const auto place = places_.find(request);
  if (place != places_.end() && std::exchange(place->second.unclaimed, false)) --unclaimed_;
}

void Journal::add(const Digest& request, const Reply& reply) {
  if (new_header_) {
    if (reply.status != 200) {
      held_back_[request] = reply;
      return;
    }
    file_.truncate(0);
    file_.append(*std::exchange(new_header_, std::nullopt));
    for (const auto& [failed, error] : std::exchange(held_back_, {})) append(failed, error);
  }
  append(request, reply);
  if (reply.status == 200) worthless_ = false;
}

void Journal::append(const Digest& request, const Reply& reply) {
  const std::string record = fmt::format("{} {} {}", request.hex(), reply.status, reply.json);
  const uint64_t offset = file_.size();
  file_.append(fmt::format("{} {}\n", Digest::of(record).hex(), record));
  places_[request] = {offset + 2 * kDigestField, record.size() - kDigestField};
  if (const Instant now = steady_now(); now - synced_ >= kSyncInterval) {
    file_.sync();
    synced_ = now;
  }
}

}  // namespace tokenmill::batch
