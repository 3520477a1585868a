#include "hub/hub_settings.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/error.h"

namespace tokenmill {
namespace {

/// The first of these variables that is set and not empty.
std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

bool is_switched_on(std::initializer_list<const char*> names) {
  const std::string value = first_variable(names).value_or("");
  return std::ranges::any_of(
      std::initializer_list<const char*>{"1", "on", "yes", "true"},
      [&](const char* word) { return strcasecmp(word, value.c_str()) == 0; });
}

std::filesystem::path path_variable(std::initializer_list<const char*> names,
                                    const std::string& fallback) {
  std::string path = first_variable(names).value_or(fallback);
  if (path != "~" && !path.starts_with("~/")) return path;
  return first_variable({"HOME"}).value_or(".") + path.substr(1);
}

void read_timeout(const char* name, std::chrono::seconds& timeout) {
  const auto text = first_variable({name});
  if (!text) return;
  char* end = nullptr;
  const double seconds = std::strtod(text->c_str(), &end);
  if (*end == '\0' && seconds == 0) return;
  if (*end == '\0' && seconds > 0) {
    // Huge values are used to mean "never", and libcurl counts milliseconds in 32 bits.
    timeout = std::chrono::seconds(static_cast<int64_t>(std::clamp(seconds, 1.0, 86400.0)));
    return;
  }
  fail<UsageError>("{} must be a number of seconds, not '{}'", name, *text);
}

std::string read_token(const std::filesystem::path& home) {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  // Taking one word keeps line breaks out of the header.
  std::string token;
  if (const auto given = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    std::istringstream(*given) >> token;
  } else {
    std::ifstream(path_variable({"HF_TOKEN_PATH"}, home / "token")) >> token;
  }
  return token;
}

/// The libcurl in a wheel knows only where Debian keeps its certificates.
std::string ca_bundle_off_debian() {
  std::error_code ignored;
  if (std::filesystem::exists("/etc/ssl/certs/ca-certificates.crt", ignored)) return "";
  for (const char* path : {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (std::filesystem::exists(path, ignored)) return path;
  }
  return "";
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = first_variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    fail<UsageError>("HF_ENDPOINT must start with https:// or http://");
  }
  const auto home =
      path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.token = read_token(home);
  settings.ca_bundle = first_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"})
                           .value_or(ca_bundle_off_debian());
  settings.offline = is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.show_progress = !is_switched_on({"HF_HUB_DISABLE_PROGRESS_BARS"});
  read_timeout("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace tokenmill
