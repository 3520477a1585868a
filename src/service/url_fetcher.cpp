#include "service/url_fetcher.h"

#include <curl/curl.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace tokenmill {
namespace {

constexpr int kMaxMediaRedirects = 5;
constexpr size_t kMaxMediaUrlBytes = 16 << 10;
constexpr size_t kMaxMediaHeaderBytes = 64 << 10;

std::string plain_host(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return lowercase(host);
}

}  // namespace

/// The check and the transfer share one parser, so they cannot disagree about the host.
class MediaUrl {
 public:
  explicit MediaUrl(const std::string& url) {
    // People leave spaces and letters outside ASCII unescaped.
    constexpr unsigned kFlags = CURLU_ALLOW_SPACE | CURLU_URLENCODE;
    if (url.size() > kMaxMediaUrlBytes || url.find('\0') != std::string::npos ||
        curl_url_set(get(), CURLUPART_URL, url.c_str(), kFlags) != CURLUE_OK) {
      parsed_.reset(curl_url());
    }
  }

  CURLU* get() const { return parsed_.get(); }

  /// Empty if it is absent.
  std::string part(CURLUPart which) const {
    char* text = nullptr;
    if (curl_url_get(get(), which, &text, 0) != CURLUE_OK) return {};
    return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> parsed_{curl_url(), curl_url_cleanup};
};

/// One GET. A redirect is checked, and then is another.
class UrlFetcher::Transfer {
 public:
  Transfer(CURLM* multi, Download given, int redirects_so_far)
      : download(std::move(given)), redirects(redirects_so_far), multi_(multi), url_(download.url) {
    const auto set = [&](CURLoption option, auto value) {
      curl_easy_setopt(easy(), option, value);
    };
    const double seconds_left = seconds_between(steady_now(), download.deadline);
    set(CURLOPT_CURLU, url_.get());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_PROXY, "");
    set(CURLOPT_USERAGENT, "tokenmill/" TOKENMILL_VERSION);
    set(CURLOPT_TIMEOUT_MS, std::max(1L, static_cast<long>(seconds_left * 1000)));
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_FORBID_REUSE, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // Or dropping it would wait for a slow name server.
    set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_WRITEDATA, this);
    is_running = curl_multi_add_handle(multi_, easy()) == CURLM_OK;
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { curl_multi_remove_handle(multi_, easy()); }

  CURL* easy() const { return easy_.get(); }

  /// Empty if the answer is no redirect.
  std::string redirect() const {
    const char* next = nullptr;
    curl_easy_getinfo(easy(), CURLINFO_REDIRECT_URL, &next);
    return next != nullptr ? next : "";
  }

  std::optional<std::string> failure(CURLcode result) const {
    if (too_large_) return fmt::format("it is over the limit of {} bytes", download.max_bytes);
    if (result == CURLE_OPERATION_TIMEDOUT) return "it took longer than --media-fetch-timeout";
    if (status() >= 400 || (result == CURLE_OK && status() != 200)) {
      return fmt::format("the host answered with status {}", status());
    }
    if (result != CURLE_OK) return curl_easy_strerror(result);
    return std::nullopt;
  }

  Download download;
  const int redirects;
  bool is_running = false;

 private:
  long status() const {
    long code = 0;
    curl_easy_getinfo(easy(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  static size_t on_header(const char* /*line*/, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    transfer.header_bytes_ += size;
    return transfer.header_bytes_ <= kMaxMediaHeaderBytes ? size : 0;
  }

  static size_t on_body(const char* data, size_t /*one*/, size_t size, void* self) {
    return static_cast<Transfer*>(self)->take({data, size}) ? size : 0;
  }

  bool take(std::string_view part) {
    if (status() >= 400) return false;
    curl_off_t announced = 0;
    curl_easy_getinfo(easy(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &announced);
    body_bytes_ += part.size();
    too_large_ =
        body_bytes_ > download.max_bytes || std::cmp_greater(announced, download.max_bytes);
    return !too_large_ && (status() != 200 || download.on_data(part));
  }

  CURLM* multi_;
  MediaUrl url_;
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
  size_t header_bytes_ = 0;
  size_t body_bytes_ = 0;
  bool too_large_ = false;
};

UrlFetcher::UrlFetcher(std::vector<std::string> allowed_hosts)
    : allowed_hosts_(std::move(allowed_hosts)) {
  if (allowed_hosts_.empty()) return;
  for (std::string& host : allowed_hosts_) host = plain_host(host);
  CURLM* multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : nullptr;
  if (multi == nullptr) fail("cannot start libcurl");
  multi_.reset(multi, curl_multi_cleanup);
  // Transfers that share a connection would share its stalls.
  curl_multi_setopt(multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
}

UrlFetcher::~UrlFetcher() {
  thread_.request_stop();
  wake();
}

std::optional<std::string> UrlFetcher::objection_to(const std::string& url) const {
  const MediaUrl parsed(url);
  const std::string scheme = parsed.part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "it is not a valid http or https URL";
  if (!parsed.part(CURLUPART_USER).empty() || !parsed.part(CURLUPART_PASSWORD).empty()) {
    return "it has a user name or a password";
  }
  const std::string host = plain_host(parsed.part(CURLUPART_HOST));
  if (std::ranges::count(allowed_hosts_, host) > 0) return std::nullopt;
  return fmt::format("the host '{:.255}' is not among the server's --allowed-media-domains", host);
}

void UrlFetcher::start(Download download) {
  if (auto objection = objection_to(download.url)) return download.on_end(std::move(objection));
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(download));
  if (!thread_.joinable())
    thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
  wake();
}

void UrlFetcher::wake() {
  if (multi_) curl_multi_wakeup(multi_.get());
}

void UrlFetcher::work(const std::stop_token& stop) {
  CURLM* multi = multi_.get();
  std::map<CURL*, std::unique_ptr<Transfer>> transfers;
  const auto add = [&](Download download, int redirects) {
    auto transfer = std::make_unique<Transfer>(multi, std::move(download), redirects);
    if (!transfer->is_running) return transfer->download.on_end("libcurl could not start");
    CURL* easy = transfer->easy();
    transfers.emplace(easy, std::move(transfer));
  };
  const auto finish = [&](Transfer& transfer, CURLcode result) {
    Download& download = transfer.download;
    download.url = result == CURLE_OK ? transfer.redirect() : "";
    if (download.url.empty()) return download.on_end(transfer.failure(result));
    if (transfer.redirects == kMaxMediaRedirects) {
      return download.on_end(fmt::format("it redirects more than {} times", kMaxMediaRedirects));
    }
    if (const auto objection = objection_to(download.url)) {
      return download.on_end("after a redirect, " + *objection);
    }
    add(std::move(download), transfer.redirects + 1);
  };

  while (!stop.stop_requested()) {
    std::vector<Download> fresh;
    if (const std::lock_guard lock(mutex_); !waiting_.empty()) fresh.swap(waiting_);
    for (Download& download : fresh) add(std::move(download), 0);
    std::erase_if(transfers,
                  [](const auto& entry) { return entry.second->download.cancelled->load(); });
    int count = 0;
    curl_multi_perform(multi, &count);
    while (const CURLMsg* message = curl_multi_info_read(multi, &count)) {
      const CURLcode result = message->data.result;
      finish(*transfers.extract(message->easy_handle).mapped(), result);
    }
    constexpr int kLongestWaitMs = 60'000;
    curl_multi_poll(multi, nullptr, 0, kLongestWaitMs, nullptr);
  }
}

}  // namespace tokenmill
