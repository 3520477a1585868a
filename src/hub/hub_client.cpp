#include "hub/hub_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <exception>
#include <thread>

#include "base/log.h"
#include "base/strings.h"

namespace tokenmill {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMaxWaits = 5;
constexpr std::chrono::seconds kLongestWait = std::chrono::hours(1);

/// A 429, or a busy server that says when to come back.
class RateLimited : public TransientError {
 public:
  RateLimited(const std::string& message, std::optional<std::chrono::seconds> asked)
      : TransientError(message), delay(asked) {}

  std::optional<std::chrono::seconds> delay;
};

/// Of the quotas in a RateLimit header, such as `"api";r=0;t=55`, those with nothing remaining
/// count: the seconds until the last of them is renewed.
std::optional<std::chrono::seconds> time_to_new_quota(std::string quotas) {
  std::erase(quotas, ' ');
  std::optional<std::chrono::seconds> longest;
  for (std::string_view rest = quotas; !rest.empty();) {
    const std::string_view quota = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), quota.size() + 1));
    const auto parameter = [&](std::string_view key) -> std::optional<uint32_t> {
      const size_t at = quota.find(key);
      if (at == std::string_view::npos) return std::nullopt;
      uint32_t value = 0;
      const auto result =
          std::from_chars(quota.data() + at + key.size(), quota.data() + quota.size(), value);
      return result.ec == std::errc() ? std::optional(value) : std::nullopt;
    };
    if (const auto reset = parameter(";t="); reset && parameter(";r=") == 0U) {
      longest = std::max(longest, std::optional(std::chrono::seconds(*reset)));
    }
  }
  return longest;
}

std::optional<std::chrono::seconds> requested_delay(CURL* curl, const HubResponse& response) {
  if (response.status == 429) {
    if (const auto delay = time_to_new_quota(response.header("ratelimit"))) return delay;
  }
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  return seconds > 0 ? std::optional(std::chrono::seconds(seconds)) : std::nullopt;
}

/// "scheme://host:port", as libcurl itself will read the URL.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    if (curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) {
      fail("the hub's address, or one that it redirects to, is not a valid URL");
    }
    return std::string(std::unique_ptr<char, void (*)(void*)>(text, curl_free).get());
  };
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0);
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST),
                     part(CURLUPART_PORT));
}

void* new_curl_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) fail("cannot start libcurl");
  return handle;
}

}  // namespace

std::string HubResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

std::optional<uint64_t> HubResponse::count(const std::string& name) const {
  const std::string text = header(name);
  uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

/// One request's state, as libcurl's callbacks see it.
struct HubClient::Transfer {
  CURL* curl;
  const BodySink& sink;
  HubResponse response;
  std::exception_ptr failure;  ///< An exception may not unwind through libcurl.

  void read_head() {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    response.status = static_cast<int>(status);
    for (curl_header* header = curl_easy_nextheader(curl, CURLH_HEADER, -1, nullptr);
         header != nullptr; header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) {
      response.headers[lowercase(header->name)] = header->value;
    }
  }

  static size_t on_body(const char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      if (transfer.response.status == 0) transfer.read_head();
      if (transfer.response.status / 100 == 2) transfer.sink(transfer.response, {data, size});
      return size;
    } catch (...) {
      transfer.failure = std::current_exception();
      return 0;
    }
  }
};

HubClient::HubClient(HubSettings settings)
    : settings_(std::move(settings)), curl_(nullptr, curl_easy_cleanup) {}

HubResponse HubClient::request(const std::string& url, const BodySink& sink,
                               std::optional<DownloadRange> range) {
  using std::chrono::seconds;
  for (int waits = 0;; ++waits) {
    try {
      return follow(url, sink, range);
    } catch (const RateLimited& limited) {
      if (!waits_) throw;
      if (waits == kMaxWaits || limited.delay > kLongestWait) {
        fail("{}; try again {}{}", limited.what(),
             limited.delay ? fmt::format("in {} s", limited.delay->count()) : "later",
             settings_.token.empty() ? ", or set HF_TOKEN for a higher rate limit" : "");
      }
      // A second more, since the server rounds.
      const seconds delay =
          limited.delay ? *limited.delay + seconds(1) : seconds(1 << std::min(waits, 3));
      log_warning("{}; trying again in {} s", limited.what(), delay.count());
      std::this_thread::sleep_for(delay);
    }
  }
}

HubResponse HubClient::follow(std::string url, const BodySink& sink,
                              std::optional<DownloadRange> range) {
  std::map<std::string, std::string> described;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HubResponse response = send(url, sink, range);
    for (const auto& [name, value] : response.headers) {
      if (name.starts_with("x-")) described.emplace(name, value);
    }
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    // Storage addresses are often signed for GET only, and there is nothing more to learn there.
    if (next != nullptr && sink == nullptr && described.contains("x-linked-etag") &&
        described.contains("x-linked-size")) {
      response.status = 200;
      next = nullptr;
    }
    if (next == nullptr) {
      for (const auto& [name, value] : described) response.headers[name] = value;
      return response;
    }
    url = next;
  }
  fail("{} redirects more than {} times", origin_of(url), kMaxRedirects);
}

HubResponse HubClient::send(const std::string& url, const BodySink& sink,
                            std::optional<DownloadRange> range) {
  if (!curl_) curl_.reset(new_curl_handle());
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl, option, value); };
  Transfer transfer{.curl = curl, .sink = sink};
  std::array<char, CURL_ERROR_SIZE> cause{};
  const std::string origin = origin_of(url);

  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, settings_.endpoint.starts_with("https") ? "https" : "http,https");
  set(CURLOPT_USERAGENT, "tokenmill/" TOKENMILL_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_NOBODY, sink == nullptr ? 1L : 0L);
  set(CURLOPT_ERRORBUFFER, cause.data());
  set(CURLOPT_BUFFERSIZE, 512L << 10);
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (!settings_.ca_bundle.empty()) set(CURLOPT_CAINFO, settings_.ca_bundle.c_str());
  if (!settings_.token.empty() && origin == origin_of(settings_.endpoint)) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  if (range) {
    set(CURLOPT_CONNECTTIMEOUT, settings_.download_timeout.count());
    set(CURLOPT_LOW_SPEED_TIME, settings_.download_timeout.count());
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (range->begin > 0 || range->end) {
      const std::string last = range->end ? std::to_string(*range->end - 1) : "";
      set(CURLOPT_RANGE, fmt::format("{}-{}", range->begin, last).c_str());
    }
  } else {
    set(CURLOPT_TIMEOUT, settings_.metadata_timeout.count());
  }

  const CURLcode result = curl_easy_perform(curl);
  set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  // Messages name the origin alone: the rest of a storage address is a secret.
  if (result != CURLE_OK) {
    fail<TransientError>("the request to {} failed: {}", origin,
                         cause[0] != '\0' ? cause.data() : curl_easy_strerror(result));
  }
  transfer.read_head();
  const int status = transfer.response.status;
  if (status == 408 || status == 429 || status >= 500) {
    const std::string message = fmt::format("{} answered with status {}", origin, status);
    const std::optional<std::chrono::seconds> delay = requested_delay(curl, transfer.response);
    if (status == 429 || delay) throw RateLimited(message, delay);
    throw TransientError(message);
  }
  return transfer.response;
}

std::string url_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || c == '-' || c == '.' || c == '_' ||
                       kept.find(c) != std::string_view::npos;
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace tokenmill
