#include "tools/bench/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "tools/bench/options.h"

namespace tokenmill {
namespace {

size_t deliver_bytes(char* bytes, size_t /*always_one*/, size_t size, void* request) {
  return static_cast<LoadClient::Request*>(request)->on_bytes({bytes, size}) ? size : 0;
}

}  // namespace

struct LoadClient::State {
  void add_header(const std::string& line) { headers = curl_slist_append(headers, line.c_str()); }

  void remove(CURL* handle) const {
    curl_multi_remove_handle(multi, handle);
    curl_easy_cleanup(handle);
  }

  CURLM* multi = nullptr;
  curl_slist* headers = nullptr;
  long timeout_s = 0;
  std::map<CURL*, Request> requests;
};

LoadClient::LoadClient(const std::string& api_key, int timeout_s)
    : state_(std::make_unique<State>()) {
  if (api_key.find_first_of("\r\n") != std::string::npos) {
    fail<UsageError>("the API key has a line break in it");
  }
  state_->multi = curl_multi_init();
  if (state_->multi == nullptr) fail("cannot start libcurl");
  curl_multi_setopt(state_->multi, CURLMOPT_MAXCONNECTS, long{kMaxLoadConcurrency});
  state_->timeout_s = timeout_s;
  state_->add_header("Content-Type: application/json");
  state_->add_header("Expect:");  // Waiting for "100 Continue" would count as latency.
  if (!api_key.empty()) state_->add_header("Authorization: Bearer " + api_key);
}

LoadClient::~LoadClient() {
  for (const auto& [handle, request] : state_->requests) state_->remove(handle);
  curl_multi_cleanup(state_->multi);
  curl_slist_free_all(state_->headers);
}

void LoadClient::start(Request request) {
  CURL* handle = curl_easy_init();
  if (handle == nullptr) fail("cannot start a request");
  Request& kept = state_->requests.emplace(handle, std::move(request)).first->second;
  curl_easy_setopt(handle, CURLOPT_URL, kept.url.c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_PROXY, "");
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "tokenmill/" TOKENMILL_VERSION);
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, state_->headers);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT, state_->timeout_s);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, deliver_bytes);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &kept);
  if (!kept.body.empty()) curl_easy_setopt(handle, CURLOPT_POSTFIELDS, kept.body.c_str());
  if (const CURLMcode code = curl_multi_add_handle(state_->multi, handle); code != CURLM_OK) {
    fail("cannot start a request: {}", curl_multi_strerror(code));
  }
}

int LoadClient::in_flight() const {
  return static_cast<int>(state_->requests.size());
}

void LoadClient::poll(double seconds) {
  const auto milliseconds = static_cast<int>(std::ceil(std::clamp(seconds, 0.0, 1.0) * 1000));
  int count = 0;
  CURLMcode code = curl_multi_poll(state_->multi, nullptr, 0, milliseconds, nullptr);
  if (code == CURLM_OK) code = curl_multi_perform(state_->multi, &count);
  if (code != CURLM_OK) fail("cannot run the requests: {}", curl_multi_strerror(code));

  while (const CURLMsg* message = curl_multi_info_read(state_->multi, &count)) {
    const CURLcode result = message->data.result;
    long status = 0;
    curl_easy_getinfo(message->easy_handle, CURLINFO_RESPONSE_CODE, &status);
    const auto ended = state_->requests.extract(message->easy_handle);
    state_->remove(ended.key());
    ended.mapped().on_end(status, result == CURLE_OK ? "" : curl_easy_strerror(result));
  }
}

}  // namespace tokenmill
