#include "hub/repository.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/files.h"
#include "base/log.h"
#include "formats/damage.h"
#include "formats/json_fields.h"
#include "hub/blob.h"

namespace tokenmill {
namespace {

constexpr size_t kCommitDigits = 40;
constexpr size_t kMaxListingBytes = 32 << 20;

std::string cache_folder_name(std::string id) {
  return "models--" + id.replace(id.find('/'), 1, "--");
}

std::string read_etag(const HubResponse& response, const std::string& name) {
  std::string etag = response.header("x-linked-etag");
  if (etag.empty()) etag = response.header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  if (!is_safe_name(etag) || etag.find('/') != std::string::npos) {
    fail("the hub gave no usable ETag for {}", name);
  }
  return etag;
}

void link_to_blob(const std::filesystem::path& blob, const std::filesystem::path& link) {
  std::filesystem::create_directories(link.parent_path());
  std::error_code error;
  if (!std::filesystem::exists(link))
    std::filesystem::remove(link, error);  // Its blob was deleted.
  std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  // Some file systems have no symbolic links.
  if (!std::filesystem::exists(link)) std::filesystem::rename(blob, link);
}

void write_small_file(const std::filesystem::path& path, std::string_view contents) {
  std::filesystem::create_directories(path.parent_path());
  AtomicFile file(path);
  file.write(contents);
  file.commit();
}

std::string read_commit(const std::filesystem::path& ref) {
  std::string commit;
  std::ifstream(ref) >> commit;
  return is_hex(commit, kCommitDigits) ? commit : "";
}

}  // namespace

bool is_safe_name(std::string_view name) {
  const auto is_odd = [](unsigned char c) { return c < ' ' || c == 0x7f || c == '\\'; };
  if (name.size() > 240 || std::ranges::any_of(name, is_odd)) return false;
  const std::string framed = fmt::format("/{}/", name);
  return framed.find("//") == std::string::npos && framed.find("/.") == std::string::npos;
}

Repository::Repository(const HubSettings& settings, std::string id, std::string revision)
    : client_(settings),
      id_(std::move(id)),
      revision_(std::move(revision)),
      folder_(settings.cache / cache_folder_name(id_)),
      commit_(is_hex(revision_, kCommitDigits) ? revision_
                                               : read_commit(folder_ / "refs" / revision_)) {}

std::string Repository::file_url(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", client_.settings().endpoint, id_, url_encode(revision),
                     url_encode(name, "/"));
}

void Repository::refuse(const HubResponse& response) const {
  const std::string code = response.header("x-error-code");
  if (code == "RevisionNotFound") fail("{} has no revision '{}'", id_, revision_);
  const std::string_view token_advice = client_.settings().token.empty()
                                            ? "set HF_TOKEN to a token that may read it"
                                            : "check that your token (HF_TOKEN) may read it";
  if (code == "GatedRepo") {
    fail("{} is gated: accept its terms on its page on the hub, and {}", id_, token_advice);
  }
  // The hub answers 401 for a name that does not exist, so as not to reveal private ones.
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail(
        "{} is not a local path, and the hub has no such model or denies access to it (status {}): "
        "check the spelling; if it is private or gated, {}",
        id_, response.status, token_advice);
  }
  fail("the hub answered with status {} for {}", response.status, id_);
}

HubResponse Repository::with_retries(const std::function<HubResponse()>& request) const {
  for (int attempt = 1;; ++attempt) {
    try {
      return request();
    } catch (const TransientError& error) {
      if (attempt >= attempts_) fail("cannot look up {}: {}", id_, error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(125 << attempt));
    }
  }
}

/// The response is a 200, or a 404 that may be about the file alone.
HubResponse Repository::describe(const std::string& url) {
  HubResponse response = with_retries([&] { return client_.request(url); });
  const std::string code = response.header("x-error-code");
  const bool absent = response.status == 404 && (code.empty() || code == "EntryNotFound");
  if (response.status != 200 && !absent) refuse(response);
  return response;
}

void Repository::connect(const std::string& probe, int attempts) {
  attempts_ = attempts;
  if (attempts > 1) client_.wait_when_rate_limited();
  if (commit_ == revision_) return;
  const HubResponse response = describe(file_url(revision_, probe));
  commit_ = response.header("x-repo-commit");
  if (commit_.empty() && response.status == 404) request_listing();
  if (is_hex(commit_, kCommitDigits)) return;
  if (!listing_failure_.empty() && !listing_answered_) throw Error(listing_failure_);
  if (response.status == 404) refuse(response);
  fail("the server named no commit (X-Repo-Commit) for {}; is HF_ENDPOINT a Hugging Face hub?",
       id_);
}

void Repository::request_listing() {
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", client_.settings().endpoint,
                                      id_, url_encode(commit_.empty() ? revision_ : commit_));
  try {
    std::string body;
    const auto collect = [&](const HubResponse& /*response*/, std::string_view piece) {
      if (body.append(piece).size() > kMaxListingBytes) fail("it is too long");
    };
    const auto request = [&] {
      body.clear();
      return client_.request(url, collect);
    };
    const int status = with_retries(request).status;
    listing_answered_ = true;
    if (status != 200) fail("status {}", status);
    const JsonFields model = JsonFields::parse(body, "the listing");
    Listing listing;
    for (const JsonFields& file : model.objects("siblings")) {
      const std::string name = file.string("rfilename").value_or("");
      if (is_safe_name(name)) listing.files.insert(name);
    }
    if (commit_.empty()) commit_ = model.string("sha").value_or("");
    listing_ = std::move(listing);
  } catch (const Error& error) {
    listing_failure_ = error.what();
    // Mirrors often serve files only, and the usual names are enough.
    log_line(LogLevel::debug, fmt::format("no listing of {}: {}", id_, error.what()));
  }
}

std::set<std::string> Repository::cached_files() const {
  std::set<std::string> names;
  if (commit_.empty() || !std::filesystem::is_directory(snapshot())) return names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(snapshot())) {
    if (entry.is_regular_file()) names.insert(entry.path().lexically_relative(snapshot()));
  }
  return names;
}

Repository::Listing Repository::list() {
  if (attempts_ > 0 && !listing_ && listing_failure_.empty()) request_listing();
  return listing_ ? *listing_ : Listing{.files = cached_files(), .failure = listing_failure_};
}

bool Repository::is_cached(const std::string& name) const {
  if (!is_safe_name(name)) fail("{} refers to the unsafe file name {}", id_, quoted_name(name));
  return !commit_.empty() && std::filesystem::exists(snapshot() / name);
}

std::filesystem::path Repository::absence_mark(const std::string& name) const {
  return folder_ / ".no_exist" / commit_ / name;
}

bool Repository::lacks(const std::string& name) const {
  return attempts_ > 0 || std::filesystem::exists(absence_mark(name));
}

std::optional<RemoteFile> Repository::find_remote(const std::string& name) {
  const std::filesystem::path absence = absence_mark(name);
  if (attempts_ == 0 || std::filesystem::exists(absence)) return std::nullopt;

  // Some mirrors know branches only, so the commit is spelled out just when the branch has moved.
  std::string url = file_url(revision_, name);
  HubResponse response = describe(url);
  if (const std::string now = response.header("x-repo-commit"); !now.empty() && now != commit_) {
    url = file_url(commit_, name);
    response = describe(url);
  }
  if (response.status == 404) {
    // A mirror's gap must not be remembered against a file that the model has.
    const bool certain = response.header("x-error-code") == "EntryNotFound" ||
                         (listing_ && !listing_->files.contains(name));
    if (certain) write_small_file(absence, "");
    return std::nullopt;
  }
  const char* size =
      response.headers.contains("x-linked-size") ? "x-linked-size" : "content-length";
  const std::string etag = read_etag(response, name);
  const std::filesystem::path locks = client_.settings().cache / ".locks" / folder_.filename();
  return RemoteFile{
      name, url, etag, response.count(size), folder_ / "blobs" / etag, locks / (etag + ".lock")};
}

bool Repository::fetch(const std::string& name) {
  if (is_cached(name)) return true;
  const std::optional<RemoteFile> file = find_remote(name);
  if (!file) return false;
  download_blob(client_, *file);
  link_to_blob(file->blob, snapshot() / name);
  return true;
}

bool Repository::check_start(const std::string& name, const StartCheck& check) {
  if (is_cached(name)) {
    check(snapshot() / name);
    return true;
  }
  const std::optional<RemoteFile> file = find_remote(name);
  if (file) check_blob_start(client_, *file, check);
  return file.has_value();
}

void Repository::save_revision(bool replace) const {
  const std::filesystem::path ref = folder_ / "refs" / revision_;
  const std::string saved = read_commit(ref);
  if (commit_ != revision_ && commit_ != saved && (replace || saved.empty())) {
    write_small_file(ref, commit_);
  }
}

}  // namespace tokenmill
