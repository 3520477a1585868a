#include "hub/blob.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <system_error>
#include <thread>
#include <utility>

#include "base/append_file.h"
#include "base/files.h"
#include "base/log.h"
#include "base/progress_meter.h"

namespace tokenmill {
namespace {

constexpr int kMaxFruitlessAttempts = 4;
/// The hub's storage answers 400 to a request for all of a very large file.
constexpr uint64_t kMaxRangeBytes = uint64_t{256} << 20;
constexpr uint64_t kWholeFile = UINT64_MAX;

/// Ends a transfer from a server that ignores ranges.
struct EnoughReceived : std::exception {};

double megabytes(uint64_t bytes) {
  return static_cast<double>(bytes) / 1e6;
}

/// Logs a download's start and shows how far it is. Files under a megabyte pass in silence.
class DownloadProgress {
 public:
  /// Only a download of all of the file is shown.
  DownloadProgress(const RemoteFile& file, uint64_t done, bool is_whole,
                   const HubSettings& settings)
      : file_(file),
        watcher_(is_whole ? settings.watcher : nullptr),
        total_(file.size.value_or(0)),
        done_at_start_(done) {
    if (!is_whole || watcher_ || !settings.show_progress || megabytes(total_) < 1) return;
    log_info("downloading {} ({:.0f} MB){}", file.name, megabytes(total_),
             done > 0 ? fmt::format(", resuming at {:.0f} MB", megabytes(done)) : "");
    meter_.emplace(file.name);
  }

  void update(uint64_t done) {
    if (watcher_) watcher_({file_.name, file_.etag, done, total_});
    if (!meter_) return;
    done_at_start_ = std::min(done_at_start_, done);
    const double fetched = megabytes(done - done_at_start_);
    const double seconds = seconds_between(start_, steady_now());
    meter_->update(fetched / megabytes(total_ - done_at_start_),
                   fmt::format("{:.0f} of {:.0f} MB, {:.1f} MB/s", megabytes(done),
                               megabytes(total_), fetched / seconds));
  }

 private:
  const RemoteFile& file_;
  DownloadWatcher watcher_;
  uint64_t total_;
  uint64_t done_at_start_;
  std::optional<ProgressMeter> meter_;
  Instant start_ = steady_now();
};

/// Returns the held lock. Where the file system has no locks, verification still keeps the cache
/// sound.
std::unique_ptr<AppendFile> take_turn(const RemoteFile& file) {
  std::filesystem::create_directories(file.lock.parent_path());
  auto turn = std::make_unique<AppendFile>(file.lock);
  turn->lock([&] { log_info("waiting for another process that is downloading {}", file.name); });
  return turn;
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

/// One request for the next of what `partial` lacks before byte `end`. Returns whether it is to be
/// followed by another.
bool download_range(HubClient& client, const RemoteFile& file, const AppendFile& partial,
                    uint64_t end, DownloadProgress& progress) {
  const uint64_t offset = partial.size();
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
    }
    *done += piece.size();
    if (*done > file.size.value_or(*done)) {
      partial.truncate(0);
      fail("the server sent more than the {} bytes it announced for {}", *file.size, file.name);
    }
    partial.append(piece);
    progress.update(*done);
    if (*done > end) throw EnoughReceived();
  };
  DownloadRange range{.begin = offset};
  if (file.size) range.end = std::min(end, offset + kMaxRangeBytes);
  const HubResponse response = client.request(file.url, take, range);
  if (response.status == 416) start_again();
  if (response.status / 100 != 2) fail("cannot download {}: status {}", file.name, response.status);
  if (!file.size || partial.size() >= end) return false;
  if (response.status == 206 && partial.size() > offset) return true;
  fail<TransientError>("the transfer ended at byte {} of {}", partial.size(), *file.size);
}

void continue_download(HubClient& client, const RemoteFile& file, const AppendFile& partial,
                       uint64_t wanted) {
  const uint64_t end = std::min(wanted, file.size.value_or(wanted));
  if (partial.size() >= end) return;
  DownloadProgress progress(file, partial.size(), wanted == kWholeFile, client.settings());
  while (download_range(client, file, partial, end, progress)) {
  }
}

/// Gets the first `wanted` bytes. Goes on for as long as attempts get further than the ones before.
void finish_download(HubClient& client, const RemoteFile& file, const AppendFile& partial,
                     uint64_t wanted) {
  uint64_t furthest = partial.size();
  for (int fruitless = 0;;) {
    try {
      continue_download(client, file, partial, wanted);
      return;
    } catch (const EnoughReceived&) {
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

std::filesystem::path partial_path(const std::filesystem::path& blob) {
  std::filesystem::create_directories(blob.parent_path());
  return blob.string() + ".incomplete";
}

}  // namespace

void download_blob(HubClient& client, const RemoteFile& file) {
  if (std::filesystem::exists(file.blob)) return;
  const auto turn = take_turn(file);
  if (std::filesystem::exists(file.blob)) return;

  const AppendFile partial(partial_path(file.blob));
  check_disk_space(file, partial);
  // A mismatch may come from what an earlier run left, so it earns one try from the start.
  for (int attempt = 0; attempt < 2; ++attempt) {
    finish_download(client, file, partial, kWholeFile);
    if (matches_description(file, partial.path())) {
      partial.sync();
      std::filesystem::rename(partial.path(), file.blob);
      return;
    }
    partial.truncate(0);
  }
  std::filesystem::remove(partial.path());
  fail("{} does not match the checksum that the hub gave for it, and was discarded", file.name);
}

void check_blob_start(HubClient& client, const RemoteFile& file, const StartCheck& check) {
  const auto turn = take_turn(file);
  if (std::filesystem::exists(file.blob)) {
    check(file.blob);
    return;
  }
  const AppendFile partial(partial_path(file.blob));
  // What an earlier run left may be damaged, so a refusal of it earns a try from the start.
  bool is_fresh = partial.size() == 0;
  for (uint64_t wanted = 1 << 20;;) {
    finish_download(client, file, partial, wanted);
    try {
      if (check(partial.path()) || partial.size() < wanted) return;
      wanted = 2 * partial.size();
    } catch (const Error&) {
      if (std::exchange(is_fresh, true)) {
        std::filesystem::remove(partial.path());
        throw;
      }
      partial.truncate(0);
    }
  }
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace tokenmill
