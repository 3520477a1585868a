#include "model/fingerprint.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace tokenmill {
namespace {

/// The memo is one line: this, the files' stamp and their fingerprint. Any other is written anew.
constexpr std::string_view kMemoFormat = "tokenmill-fingerprint-1";

/// Anybody can set a modification time, but the change time is the kernel's. One in whole seconds
/// is too coarse, or is the fixed time of an image such as SquashFS: such files have no stamp.
std::optional<uint64_t> stamp_of_files(std::span<const std::filesystem::path> files) {
  std::string facts;
  for (const std::filesystem::path& file : files) {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0 || status.st_ctim.tv_nsec == 0) return std::nullopt;
    facts +=
        fmt::format("{} {} {}.{} {}.{}\n", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                    status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return XXH3_64bits(facts.data(), facts.size());
}

uint64_t hash_contents(std::span<const std::filesystem::path> files, ThreadPool& pool) {
  constexpr size_t kSliceBytes = size_t{8} << 20;
  uint64_t hash = 0;
  for (const std::filesystem::path& path : files) {
    const MappedFile file(path);
    std::vector<uint64_t> hashes((file.bytes().size() + kSliceBytes - 1) / kSliceBytes);
    pool.run(static_cast<int>(hashes.size()), [&](int i, int /*worker*/) {
      const auto rest = file.bytes().subspan(i * kSliceBytes);
      const auto slice = rest.first(std::min(kSliceBytes, rest.size()));
      hashes[i] = XXH3_64bits(slice.data(), slice.size());
      file.release(slice);
    });
    hash = XXH3_64bits_withSeed(hashes.data(), hashes.size() * sizeof(uint64_t), hash);
  }
  return hash;
}

std::optional<uint64_t> read_memo(const std::filesystem::path& memo, uint64_t stamp) {
  std::ifstream file(memo);
  std::string format;
  uint64_t noted_stamp = 0;
  uint64_t fingerprint = 0;
  file >> format >> std::hex >> noted_stamp >> fingerprint;
  if (!file.good() || format != kMemoFormat || noted_stamp != stamp) return std::nullopt;
  return fingerprint;
}

void write_memo(const std::filesystem::path& memo, uint64_t stamp, uint64_t fingerprint) {
  std::error_code ignored;  // Creating the file reports it better.
  create_directories(memo.parent_path(), ignored);
  try {
    AtomicFile file(memo);
    file.write(fmt::format("{} {:016x} {:016x}\n", kMemoFormat, stamp, fingerprint));
    file.commit();
  } catch (const Error& error) {
    log_info("the next start will read the model's files again: {}", error.what());
  }
}

}  // namespace

uint64_t fingerprint_files(std::span<const std::filesystem::path> files,
                           const std::optional<std::filesystem::path>& memo, ThreadPool& pool) {
  const std::optional<uint64_t> stamp = memo ? stamp_of_files(files) : std::nullopt;
  if (const auto noted = stamp ? read_memo(*memo, *stamp) : std::nullopt) return *noted;
  const uint64_t fingerprint = hash_contents(files, pool);
  if (stamp) write_memo(*memo, *stamp, fingerprint);
  return fingerprint;
}

}  // namespace tokenmill
