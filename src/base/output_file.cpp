#include "base/output_file.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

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

AtomicFile open_replacement(const std::filesystem::path& path) {
  const std::filesystem::path target = link_target(path);
  require_replaceable(path);
  return AtomicFile(target, access(target.c_str(), F_OK) == 0 ? 0600 : 0666, "write");
}

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& path) : file_(open_replacement(path)) {}

void OutputFile::commit() {
  inherit_permissions();
  file_.commit();
}

// Some file systems refuse these calls, which then leave the file private.
void OutputFile::inherit_permissions() const {
  struct stat old{};
  if (stat(path().c_str(), &old) != 0) return;
  const int descriptor = file_.descriptor();
  // Only root can pass on the owner.
  const bool same_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                          fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t acl_size = getxattr(path().c_str(), kAclAttribute, acl.data(), acl.size());
  if (same_group && acl_size > 0) {
    fsetxattr(descriptor, kAclAttribute, acl.data(), acl_size, 0);  // It holds the mode too.
    return;
  }
  fremovexattr(descriptor, kAclAttribute);  // The folder's default.
  fchmod(descriptor, old.st_mode & (same_group ? 0777 : 0707));
}

}  // namespace tokenmill
