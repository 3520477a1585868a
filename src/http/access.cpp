#include "http/access.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "base/strings.h"
#include "http/owner.h"

namespace tokenmill {
namespace {

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (lowercase(authorization.substr(0, kScheme.size())) != kScheme) return {};
  const size_t start = authorization.find_first_not_of(' ', kScheme.size());
  return authorization.substr(std::min(start, authorization.size()));
}

/// Any other name might be a stranger's that was made to resolve to this server.
bool is_localhost_or_number(std::string_view host) {
  const std::string_view name = host.substr(0, host.rfind(':'));
  return name == "localhost" || host.starts_with('[') ||
         name.find_first_not_of("0123456789.") == std::string_view::npos;
}

/// A proxy may rewrite Host, so this takes the browser's word, which no page can forge. A
/// stranger's name that was made to resolve to this server has no certificate there.
bool is_own_page_behind_proxy(const HttpHead& head, std::string_view origin) {
  constexpr std::string_view kPlain = "http://";
  if (head.header("sec-fetch-site") != "same-origin") return false;
  return origin.starts_with("https://") ||
         (origin.starts_with(kPlain) && is_localhost_or_number(origin.substr(kPlain.size())));
}

}  // namespace

Access::Access(const AccessOptions& options)
    : api_keys_(digests(options.api_keys)),
      admin_keys_(digests(options.admin_keys)),
      public_metrics_(options.public_metrics) {
  for (const Digest& key : admin_keys_) {
    if (std::find(api_keys_.begin(), api_keys_.end(), key) != api_keys_.end()) {
      fail<UsageError>("an admin key may not also be an API key");
    }
  }
  for (const std::string& origin : options.allowed_origins) {
    origins_.push_back(lowercase(origin.substr(0, origin.find_last_not_of('/') + 1)));
  }
}

std::vector<Access::Digest> Access::digests(const std::vector<std::string>& keys) {
  std::vector<Digest> result;
  for (const std::string& key : keys) {
    if (key.empty() || key.find_first_of(" \t\r\n") != std::string::npos) {
      fail<UsageError>("a key may not be empty or hold white space");
    }
    result.push_back(sha256(key));
  }
  return result;
}

void Access::check_origin(const HttpHead& head) const {
  const std::string origin = lowercase(head.header("origin"));
  if (origin.empty()) return;
  for (const std::string& allowed : origins_) {
    if (allowed == "*" || allowed == origin) return;
  }
  const std::string host = lowercase(head.header("host"));
  if (origin == "http://" + host && is_localhost_or_number(host)) return;
  if (is_own_page_behind_proxy(head, origin)) return;
  throw ApiError(403, "This origin is not allowed. The server's --allowed-origins can list it.",
                 {.code = "origin_not_allowed"});
}

void Access::check_key(const HttpHead& head, Guard guard, Call& call) const {
  if (guard == Guard::none || (guard == Guard::metrics && public_metrics_)) return;
  if (guard == Guard::owner) {
    if (admin_keys_.empty()) return require_owner(head, !api_keys_.empty());
    guard = Guard::admin;
  }
  if (guard == Guard::admin && admin_keys_.empty()) {
    throw ApiError(404, "The admin routes are off. The server's --admin-key turns them on.");
  }
  const std::vector<Digest>& keys = guard == Guard::admin ? admin_keys_ : api_keys_;
  if (keys.empty()) return;

  // Digests have one length, and all are compared, so the time taken tells nothing of a key.
  for (const Digest& given :
       {sha256(head.header("x-api-key")), sha256(bearer_token(head.header("authorization")))}) {
    for (int i = 0; i < std::ssize(keys); ++i) {
      if (CRYPTO_memcmp(given.data(), keys[i].data(), given.size()) == 0) call.key = i;
    }
  }
  if (!call.key) {
    throw ApiError(401,
                   "The key is missing or wrong. Send it as 'Authorization: Bearer KEY' or as "
                   "'X-Api-Key: KEY'.",
                   {.code = "invalid_api_key"});
  }
  call.key_digest = keys[*call.key];
}

}  // namespace tokenmill
