#include "hub/blob.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <system_error>
#include <thread>

#include "base/append_file.h"
#include "base/files.h"
#include "base/log.h"
#include "hub/progress.h"

namespace tokenmill {
namespace {

constexpr int kMaxFruitlessAttempts = 4;

/// False if the last holder removed the file. Where the file system has no locks, verification
/// still keeps the cache sound.
bool take_turn(const AppendFile& lock, std::string_view purpose) {
  if (!lock.try_lock()) {
    log_info("waiting for another process that is downloading {}", purpose);
    lock.wait_for_lock();
  }
  return !lock.removed();
}

std::string hex_digest(const EVP_MD* method, std::string_view prefix, const MappedFile& file) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  if (!context || EVP_DigestInit(context.get(), method) != 1) fail("cannot compute a checksum");
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  for (auto rest = file.bytes(); !rest.empty();) {
    const auto piece = rest.first(std::min<size_t>(rest.size(), 16 << 20));
    EVP_DigestUpdate(context.get(), piece.data(), piece.size());
    file.release(piece);
    rest = rest.subspan(piece.size());
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(digest.data(), digest.data() + size, ""));
}

bool matches_description(const RemoteFile& file, const std::filesystem::path& path) {
  const MappedFile contents(path);
  const size_t size = contents.bytes().size();
  if (size != file.size.value_or(size)) return false;
  if (is_hex(file.etag, 64)) return hex_digest(EVP_sha256(), "", contents) == file.etag;
  if (is_hex(file.etag, 40)) {
    return hex_digest(EVP_sha1(), fmt::format("blob {}", size) + '\0', contents) == file.etag;
  }
  log_warning("the hub gave no checksum for {}, so it was not verified", file.name);
  return true;
}

void check_disk_space(const RemoteFile& file, const AppendFile& partial) {
  const uint64_t needed = file.size.value_or(0) - std::min(file.size.value_or(0), partial.size());
  const std::filesystem::space_info space = std::filesystem::space(partial.path());
  if (space.capacity > 0 && needed > space.available) {
    fail("{} needs {} MB more in {}, which has {} MB free; HF_HOME moves the cache", file.name,
         needed / 1'000'000, partial.path().parent_path().string(), space.available / 1'000'000);
  }
}

/// One request for what `partial` still lacks.
void continue_download(HubClient& client, const RemoteFile& file, const AppendFile& partial) {
  const uint64_t offset = partial.size();
  if (file.size && offset >= *file.size) return;
  DownloadProgress progress(file.name, file.size, offset, client.settings().show_progress);
  const auto start_again = [&] {
    partial.truncate(0);
    fail<TransientError>("the server did not resume at byte {}", offset);
  };
  std::optional<uint64_t> done;
  const auto take = [&](const HubResponse& response, std::string_view piece) {
    if (!done) {
      if (response.status != 206) {
        partial.truncate(0);
      } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", offset))) {
        start_again();
      }
      done = partial.size();
      if (*done == 0 && file.check_start) file.check_start(piece);
    }
    *done += piece.size();
    if (*done > file.size.value_or(*done)) {
      partial.truncate(0);
      fail("the server sent more than the {} bytes it announced for {}", *file.size, file.name);
    }
    partial.append(piece);
    progress.update(*done);
  };
  const HubResponse response = client.download(file.url, offset, take);
  if (response.status == 416) start_again();
  if (response.status / 100 != 2) fail("cannot download {}: status {}", file.name, response.status);
  if (partial.size() < file.size.value_or(0)) {
    fail<TransientError>("the transfer ended at byte {} of {}", partial.size(), *file.size);
  }
}

/// Goes on for as long as attempts get further than the ones before.
void finish_download(HubClient& client, const RemoteFile& file, const AppendFile& partial) {
  uint64_t furthest = partial.size();
  for (int fruitless = 0;;) {
    try {
      continue_download(client, file, partial);
      return;
    } catch (const TransientError& error) {
      fruitless = partial.size() > furthest ? 0 : fruitless + 1;
      furthest = std::max(furthest, partial.size());
      if (fruitless == kMaxFruitlessAttempts) {
        fail("cannot download {}: {}; run again to resume", file.name, error.what());
      }
      log_warning("{}: {}; trying again", file.name, error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(125 << fruitless));
    }
  }
}

}  // namespace

void download_blob(HubClient& client, const RemoteFile& file, const std::filesystem::path& blob,
                   const std::filesystem::path& lock) {
  if (std::filesystem::exists(blob)) return;
  std::filesystem::create_directories(blob.parent_path());
  std::filesystem::create_directories(lock.parent_path());
  std::optional<AppendFile> turn;
  while (!take_turn(turn.emplace(lock), file.name)) {
  }
  if (std::filesystem::exists(blob)) return;

  const AppendFile partial(blob.string() + ".incomplete");
  check_disk_space(file, partial);
  // A mismatch may come from what an earlier run left, so it earns one try from the start.
  for (int attempt = 0; attempt < 2; ++attempt) {
    finish_download(client, file, partial);
    if (matches_description(file, partial.path())) {
      partial.sync();
      std::filesystem::rename(partial.path(), blob);
      return;
    }
    partial.truncate(0);
  }
  std::filesystem::remove(partial.path());
  fail("{} does not match the checksum that the hub gave for it, and was discarded", file.name);
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace tokenmill
