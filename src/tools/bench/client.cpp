#include "tools/bench/client.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/error.h"
#include "base/strings.h"
#include "tools/bench/options.h"

namespace tokenmill {
namespace {

size_t deliver_bytes(char* bytes, size_t /*always_one*/, size_t size, void* request) {
  return static_cast<LoadClient::Request*>(request)->on_bytes({bytes, size}) ? size : 0;
}

}  // namespace

bool is_loopback_url(const std::string& url) {
  // As libcurl will read it: in http://localhost@example.com the host is the latter.
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parsed.get(), CURLUPART_HOST, &text, 0) != CURLUE_OK) {
    return false;
  }
  const std::string host = lowercase(text);
  curl_free(text);
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return host.starts_with("127.");
  return host == "localhost" || host == "[::1]";
}

LoadClient::LoadClient(const std::string& api_key, int timeout_s) : timeout_s_(timeout_s) {
  if (api_key.find_first_of("\r\n") != std::string::npos) {
    fail<UsageError>("the API key has a line break in it");
  }
  multi_ = curl_multi_init();
  if (multi_ == nullptr) fail("cannot start libcurl");
  curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, long{kMaxLoadConcurrency});
  const auto add_header = [this](const std::string& line) {
    headers_ = curl_slist_append(headers_, line.c_str());
  };
  add_header("Content-Type: application/json");
  add_header("Expect:");  // Waiting for "100 Continue" would count as latency.
  if (!api_key.empty()) add_header("Authorization: Bearer " + api_key);
}

LoadClient::~LoadClient() {
  for (const auto& [handle, request] : requests_) remove(handle);
  curl_multi_cleanup(multi_);
  curl_slist_free_all(headers_);
}

void LoadClient::start(Request request) {
  CURL* handle = curl_easy_init();
  if (handle == nullptr) fail("cannot start a request");
  Request& kept = requests_.emplace(handle, std::move(request)).first->second;
  curl_easy_setopt(handle, CURLOPT_URL, kept.url.c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_PROXY, "");
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "tokenmill/" TOKENMILL_VERSION);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers_);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT, timeout_s_);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, deliver_bytes);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &kept);
  if (!kept.body.empty()) curl_easy_setopt(handle, CURLOPT_POSTFIELDS, kept.body.c_str());
  if (const CURLMcode code = curl_multi_add_handle(multi_, handle); code != CURLM_OK) {
    fail("cannot start a request: {}", curl_multi_strerror(code));
  }
}

void LoadClient::remove(CURL* handle) {
  curl_multi_remove_handle(multi_, handle);
  curl_easy_cleanup(handle);
}

LoadClient::Page LoadClient::get(const std::string& url) {
  constexpr size_t kMaxPageBytes = size_t{16} << 20;
  Page page;
  start({url, "",
         [&](std::string_view bytes) { return page.body.append(bytes).size() <= kMaxPageBytes; },
         [&](long status, std::string_view error) {
           page.status = status;
           page.error = error;
         }});
  while (in_flight() > 0) poll(1);
  return page;
}

void LoadClient::poll(double seconds) {
  const auto milliseconds = static_cast<int>(std::ceil(std::clamp(seconds, 0.0, 1.0) * 1000));
  int count = 0;
  CURLMcode code = curl_multi_poll(multi_, nullptr, 0, milliseconds, nullptr);
  if (code == CURLM_OK) code = curl_multi_perform(multi_, &count);
  if (code != CURLM_OK) fail("cannot run the requests: {}", curl_multi_strerror(code));

  while (const CURLMsg* message = curl_multi_info_read(multi_, &count)) {
    const CURLcode result = message->data.result;
    long status = 0;
    curl_easy_getinfo(message->easy_handle, CURLINFO_RESPONSE_CODE, &status);
    const auto ended = requests_.extract(message->easy_handle);
    remove(ended.key());
    ended.mapped().on_end(status, result == CURLE_OK ? "" : curl_easy_strerror(result));
  }
}

}  // namespace tokenmill
