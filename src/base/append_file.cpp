#include "base/append_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace tokenmill {

AppendFile::AppendFile(std::filesystem::path path, Readers readers)
    : path_(std::move(path)), readers_(readers) {
  open_path();
}

void AppendFile::open_path() {
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC,
                     readers_ == Readers::owner ? 0600 : 0666);
  check(descriptor_ >= 0);
}

AppendFile::~AppendFile() {
  close(descriptor_);
}

uint64_t AppendFile::size() const {
  struct stat status{};
  check(fstat(descriptor_, &status) == 0);
  return status.st_size;
}

std::string AppendFile::read(uint64_t offset, size_t size) const {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        pread(descriptor_, bytes.data() + done, size - done, static_cast<off_t>(offset + done));
    if (count == 0) fail("{} was cut short while it was in use", path_.string());
    check(count > 0 || errno == EINTR, "read");
    if (count > 0) done += count;
  }
  return bytes;
}

void AppendFile::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    check(count >= 0 || errno == EINTR);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void AppendFile::truncate(uint64_t size) const {
  check(ftruncate(descriptor_, static_cast<off_t>(size)) == 0);
}

void AppendFile::sync() const {
  check(fsync(descriptor_) == 0);
}

void AppendFile::make_private() const {
  fchmod(descriptor_, 0600);
}

void AppendFile::lock(const std::function<void()>& before_waiting) {
  while (true) {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      before_waiting();
      while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
      }
    }
    struct stat status{};
    check(fstat(descriptor_, &status) == 0);
    if (status.st_nlink > 0) return;
    close(descriptor_);
    open_path();
  }
}

void AppendFile::check(bool succeeded, std::string_view action) const {
  if (succeeded) return;
  fail("cannot {} {}: {}", action, path_.string(), std::generic_category().message(errno));
}

}  // namespace tokenmill
