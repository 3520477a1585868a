#include "base/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/error.h"

namespace tokenmill {
namespace {

constexpr const char* kAclAttribute = "system.posix_acl_access";

void require_replaceable(const std::filesystem::path& path) {
  struct stat file{};
  const bool present = stat(path.c_str(), &file) == 0;
  if (path == "-" || !path.has_filename() || (present && !S_ISREG(file.st_mode))) {
    fail<UsageError>("the output '{}' is not a regular file", path.string());
  }
  if (!present) return;
  if (access(path.c_str(), W_OK) != 0) fail<UsageError>("{} is read-only", path.string());
  // What is printed, and what `>>` meant to keep, would stay in the file that lost its name.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat other{};
    if (fstat(stream, &other) == 0 && other.st_dev == file.st_dev && other.st_ino == file.st_ino) {
      fail<UsageError>("{} is also standard output or error; give the output a file of its own",
                       path.string());
    }
  }
}

/// Unlike weakly_canonical(), this follows a link to a file that does not exist yet.
std::filesystem::path link_target(std::filesystem::path path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int links = 0; is_symlink(path, ignored); ++links) {
    if (links == kMostLinks) fail<UsageError>("{} is a loop of links", path.string());
    path = path.parent_path() / read_symlink(path);
  }
  return path;
}

std::string partial_name(const std::filesystem::path& path) {
  return fmt::format("{}.partial-{:08x}", path.string(), std::random_device()());
}

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& path) : path_(link_target(path)) {
  require_replaceable(path);
  const mode_t mode = access(path_.c_str(), F_OK) == 0 ? 0600 : 0666;
  // A file with no name leaves nothing behind if the process is killed. Not every system has them.
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor_ >= 0) return;
  temporary_ = partial_name(path_);
  descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  check(descriptor_ >= 0);
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    check(count >= 0 || errno == EINTR);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void OutputFile::commit() {
  inherit_permissions();
  check(fsync(descriptor_) == 0);
  if (temporary_.empty()) {
    temporary_ = partial_name(path_);
    const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_);
    check(linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  }
  check(rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
}

// Some file systems refuse these calls, which then leave the file private.
void OutputFile::inherit_permissions() const {
  struct stat old{};
  if (stat(path_.c_str(), &old) != 0) return;
  // Only root can pass on the owner.
  const bool same_group = fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                          fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t acl_size = getxattr(path_.c_str(), kAclAttribute, acl.data(), acl.size());
  if (same_group && acl_size > 0) {
    fsetxattr(descriptor_, kAclAttribute, acl.data(), acl_size, 0);  // It holds the mode too.
    return;
  }
  fremovexattr(descriptor_, kAclAttribute);  // The folder's default.
  fchmod(descriptor_, old.st_mode & (same_group ? 0777 : 0707));
}

void OutputFile::check(bool succeeded) const {
  if (succeeded) return;
  fail("cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

}  // namespace tokenmill
