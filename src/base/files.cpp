#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <random>
#include <system_error>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/mapping_faults.h"

namespace tokenmill {
namespace {

[[noreturn]] void fail_with_errno(std::string_view action, const std::filesystem::path& path) {
  fail("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno));
}

std::string temporary_name(const std::filesystem::path& path) {
  return fmt::format("{}.partial-{:08x}", path.string(), std::random_device()());
}

Descriptor open_to_read(const std::filesystem::path& path) {
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) fail_with_errno("open", path);
  return Descriptor(number);
}

}  // namespace

std::string read_file(const std::filesystem::path& path, size_t max_bytes) {
  const Descriptor file = open_to_read(path);
  std::string contents;
  std::array<char, 65536> chunk;
  while (true) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count == 0) return contents;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read", path);
    contents.append(chunk.data(), count);
    if (contents.size() > max_bytes) {
      fail("{} is larger than the limit of {} bytes", path.string(), max_bytes);
    }
  }
}

AtomicFile::AtomicFile(std::filesystem::path path, mode_t mode, std::string_view action)
    : path_(std::move(path)) {
  // A file with no name leaves nothing behind if the process is killed. Not every system has them.
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  if (access("/proc/self/fd", X_OK) == 0)
    descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ >= 0) return;
  temporary_ = temporary_name(path_);
  descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail_with_errno(action, path_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("write", path_);
    bytes = bytes.subspan(count);
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0) fail_with_errno("write", path_);
  if (temporary_.empty()) {
    temporary_ = temporary_name(path_);
    const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_with_errno("write", path_);
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno("write", path_);
  temporary_.clear();
}

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  const Descriptor file = open_to_read(path_);
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_with_errno("read", path_);
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", path_.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  const void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) fail_with_errno("map", path_);
  bytes_ = {static_cast<const std::byte*>(data), size};
  watch_mapping(bytes_, path_);
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  forget_mapping(bytes_);
  munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  const size_t lead = (part.data() - bytes_.data()) % getpagesize();
  madvise(const_cast<std::byte*>(part.data() - lead), part.size() + lead, MADV_DONTNEED);
}

}  // namespace tokenmill
