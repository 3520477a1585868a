#include "engine/disk/prefix_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <optional>
#include <tuple>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill {
namespace {

constexpr const char* kPrivateFolder = "tokenmill-prefixes";
constexpr const char* kLedgerName = "usage";
constexpr const char* kPartialName = "partial";
constexpr mode_t kPrivateFile = S_IRUSR | S_IWUSR;

/// An entry is this, its pieces, and a checksum of them. Nothing is synced: what a crash leaves
/// half written fails the checksum.
struct EntryHeader {
  std::array<char, 16> magic = {"tokenmill kv\n"};
  uint64_t version = PrefixFolder::kVersion;
  uint64_t bytes = 0;
  EntryName name{};

  bool operator==(const EntryHeader&) const = default;
};
static_assert(sizeof(EntryHeader) == 64);

EntryHeader header_for(const EntryName& name, PrefixFolder::Pieces pieces) {
  EntryHeader header{.name = name};
  for (const std::span<std::byte> piece : pieces) header.bytes += piece.size();
  return header;
}

std::string file_name(const EntryName& name) {
  return fmt::format("{:02x}", fmt::join(name, ""));
}

bool is_entry_file(std::string_view name) {
  return name.size() == 2 * sizeof(EntryName) &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

size_t bytes_on_disk(size_t file_bytes) {
  return round_up(file_bytes, 4096);
}

std::array<timespec, 2> file_times(PrefixFolder::Time time) {
  const auto [seconds, nanoseconds] = std::lldiv(time.time_since_epoch().count(), 1'000'000'000);
  return {timespec{0, UTIME_OMIT}, timespec{seconds, nanoseconds}};
}

/// Calls `transfer`, which is read() or write(), until all the bytes have passed.
template <typename Transfer, typename Byte, size_t Extent>
bool transfer_all(Transfer transfer, const Descriptor& file, std::span<Byte, Extent> bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = transfer(file.get(), bytes.data() + done, bytes.size() - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

}  // namespace

/// The lock that every process takes to add or remove entries, and a count of their bytes that
/// may be too high but is never too low.
class PrefixFolder::Ledger {
 public:
  explicit Ledger(const PrefixFolder& folder)
      : folder_(folder),
        file_(openat(folder.folder_.get(), kLedgerName, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                     kPrivateFile)) {
    if (!file_.is_open()) folder.fail_to("write to");
    while (flock(file_.get(), LOCK_EX) != 0) {
      if (errno != EINTR) folder.fail_to("lock");
    }
  }

  /// Empty if it is new or damaged.
  std::optional<size_t> bytes() const {
    Record record{};
    if (pread(file_.get(), &record, sizeof(record), 0) != sizeof(record)) return std::nullopt;
    return record == record_of(record[1]) ? std::optional(record[1]) : std::nullopt;
  }

  void set(size_t bytes) const {
    const Record record = record_of(bytes);
    if (pwrite(file_.get(), &record, sizeof(record), 0) != sizeof(record)) {
      folder_.fail_to("write to");
    }
  }

 private:
  using Record = std::array<uint64_t, 3>;

  static Record record_of(size_t bytes) { return {kVersion, bytes, ~bytes}; }

  const PrefixFolder& folder_;
  Descriptor file_;
};

std::error_code PrefixFolder::create(const std::filesystem::path& parent) {
  std::error_code error;
  if (create_directories(parent, error)) chmod(parent.c_str(), S_IRWXU);
  if (!error && mkdir((parent / kPrivateFolder).c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    error.assign(errno, std::generic_category());
  }
  return error;
}

bool PrefixFolder::exists(const std::filesystem::path& parent) {
  std::error_code ignored;
  return std::filesystem::exists(parent / kPrivateFolder, ignored);
}

PrefixFolder::PrefixFolder(const std::filesystem::path& parent)
    : path_(parent / kPrivateFolder),
      folder_(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) {
  struct stat status{};
  if (!folder_.is_open() || fstat(folder_.get(), &status) != 0) fail_to("open");
  if (status.st_uid != geteuid()) {
    fail("{} belongs to user {}; all who share a prefix cache must run as one user", path_.string(),
         status.st_uid);
  }
  // Kubernetes opens a volume's files to the pod's group each time that it mounts it.
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0 && fchmod(folder_.get(), S_IRWXU) != 0 &&
      errno != EROFS) {
    fail_to("keep other users out of");
  }
}

void PrefixFolder::fail_to(std::string_view action) const {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, path_.string(), cause);
}

bool PrefixFolder::has(const EntryName& name) const {
  struct stat status{};
  return fstatat(folder_.get(), file_name(name).c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
}

bool PrefixFolder::read(const EntryName& name, Pieces pieces, const Copy& copy) const {
  const std::string entry = file_name(name);
  const Descriptor file(openat(folder_.get(), entry.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  if (!file.is_open() && errno == ENOENT) return false;
  if (!file.is_open()) fail_to("read from");
  const auto require = [&](bool is_sound) {
    if (is_sound) return;
    unlinkat(folder_.get(), entry.c_str(), 0);
    fail("{} is damaged", (path_ / entry).string());
  };
  EntryHeader header;
  require(transfer_all(::read, file, as_writable_bytes(std::span(&header, 1))));
  require(header == header_for(name, pieces));
  std::vector<std::byte> buffer(std::min<size_t>(header.bytes, kMostPieceBytes));
  uint64_t checksum = 0;
  for (const std::span<std::byte> piece : pieces) {
    const std::span<std::byte> bytes = std::span(buffer).first(piece.size());
    require(transfer_all(::read, file, bytes));
    checksum = XXH3_64bits_withSeed(bytes.data(), bytes.size(), checksum);
    if (!copy(bytes, piece)) return false;
  }
  uint64_t noted = 0;
  require(transfer_all(::read, file, as_writable_bytes(std::span(&noted, 1))) && noted == checksum);
  return true;
}

bool PrefixFolder::touch(const EntryName& name, Time time) const {
  return utimensat(folder_.get(), file_name(name).c_str(), file_times(time).data(),
                   AT_SYMLINK_NOFOLLOW) == 0;
}

bool PrefixFolder::write(const EntryName& name, Pieces pieces, const Copy& copy, Time time,
                         size_t limit) const {
  const EntryHeader header = header_for(name, pieces);
  const size_t wanted = bytes_on_disk(sizeof(header) + header.bytes + sizeof(uint64_t));
  if (wanted > limit) return false;
  const Ledger ledger(*this);
  if (has(name)) return false;
  unlinkat(folder_.get(), kPartialName, 0);  // A killed process's.
  std::optional<size_t> used = ledger.bytes();
  if (!used || *used > limit - wanted || wanted > room_on_disk()) {
    used = remove_oldest(limit, wanted);
    if (wanted > room_on_disk()) fail("the disk of {} is nearly full", path_.string());
  }
  ledger.set(*used + wanted);

  const Descriptor file(
      openat(folder_.get(), kPartialName, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kPrivateFile));
  if (!file.is_open()) fail_to("write to");
  const auto put = [&](std::span<const std::byte> bytes) {
    if (!transfer_all(::write, file, bytes)) fail_to("write to");
  };
  put(as_bytes(std::span(&header, 1)));
  std::vector<std::byte> buffer(std::min<size_t>(header.bytes, kMostPieceBytes));
  uint64_t checksum = 0;
  for (const std::span<std::byte> piece : pieces) {
    const std::span<std::byte> bytes = std::span(buffer).first(piece.size());
    if (!copy(piece, bytes)) {
      unlinkat(folder_.get(), kPartialName, 0);
      ledger.set(*used);
      return false;
    }
    checksum = XXH3_64bits_withSeed(bytes.data(), bytes.size(), checksum);
    put(bytes);
  }
  put(as_bytes(std::span(&checksum, 1)));
  futimens(file.get(), file_times(time).data());
  if (renameat(folder_.get(), kPartialName, folder_.get(), file_name(name).c_str()) != 0) {
    fail_to("write to");
  }
  return true;
}

void PrefixFolder::trim(size_t limit) const {
  const Ledger ledger(*this);
  ledger.set(remove_oldest(limit, 0));
}

/// Makes room for `wanted` bytes, and returns those of the entries that stay.
size_t PrefixFolder::remove_oldest(size_t limit, size_t wanted) const {
  std::vector<std::tuple<time_t, int64_t, size_t, std::string>> entries;
  size_t used = 0;
  for (const auto& file : std::filesystem::directory_iterator(path_)) {
    std::string name = file.path().filename();
    struct stat status{};
    if (!is_entry_file(name) ||
        fstatat(folder_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;
    }
    const size_t bytes = bytes_on_disk(status.st_size);
    entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, bytes, std::move(name));
    used += bytes;
  }
  limit = std::min(limit, used + std::min(limit, room_on_disk()));
  if (used + wanted <= limit) return used;
  std::ranges::sort(entries);
  for (const auto& [seconds, nanoseconds, bytes, name] : entries) {
    // A tenth more, so that the folder is seldom listed.
    if (used + wanted <= limit - limit / 10) break;
    if (unlinkat(folder_.get(), name.c_str(), 0) != 0 && errno != ENOENT) fail_to("write to");
    used -= bytes;
  }
  return used;
}

/// Some is left for the logs and files of others.
size_t PrefixFolder::room_on_disk() const {
  struct statvfs disk{};
  if (fstatvfs(folder_.get(), &disk) != 0 || disk.f_blocks == 0) {
    return std::numeric_limits<size_t>::max();
  }
  const size_t spared = std::min<size_t>(disk.f_blocks / 20 * disk.f_frsize, size_t{256} << 20);
  return std::max<size_t>(disk.f_bavail * disk.f_frsize, spared) - spared;
}

}  // namespace tokenmill
