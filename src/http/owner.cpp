#include "http/owner.h"

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace tokenmill {
namespace {

/// A proxy on this machine makes every caller come from loopback.
constexpr std::array kProxyHeaders = {"forwarded",        "x-forwarded-for", "x-forwarded-proto",
                                      "x-forwarded-host", "x-real-ip",       "via"};

bool is_loopback_address(std::string_view address) {
  constexpr std::string_view kMapped = "::ffff:";
  if (address.starts_with(kMapped)) address.remove_prefix(kMapped.size());
  return address == "::1" || (address.starts_with("127.") &&
                              address.find_first_not_of("0123456789.") == std::string_view::npos);
}

/// Any other name might be a stranger's that was made to resolve to this machine.
bool is_loopback_host(std::string_view host) {
  const std::string_view name =
      host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
  return name == "localhost" || name == "0.0.0.0" || is_loopback_address(name);
}

/// Browsers name the page's origin in every request that is no GET.
bool is_local_origin(std::string_view origin) {
  constexpr auto kSchemes = std::to_array<std::string_view>({"http://", "https://"});
  return origin.empty() || std::ranges::any_of(kSchemes, [&](std::string_view scheme) {
           return origin.starts_with(scheme) && is_loopback_host(origin.substr(scheme.size()));
         });
}

}  // namespace

void require_owner(const HttpHead& head, bool has_api_keys) {
  const auto is_given = [&](const char* name) { return !head.header(name).empty(); };
  const std::string host = lowercase(head.header("host"));
  if (!has_api_keys && is_loopback_address(head.peer) && (host.empty() || is_loopback_host(host)) &&
      is_local_origin(lowercase(head.header("origin"))) &&
      std::ranges::none_of(kProxyHeaders, is_given)) {
    return;
  }
  throw ApiError(403,
                 has_api_keys
                     ? "This route needs an admin key, and the server has none (--admin-key)."
                     : "Without an admin key (--admin-key), this route answers only callers on the "
                       "server's own machine, at localhost.",
                 {.code = "admin_key_required"});
}

}  // namespace tokenmill
