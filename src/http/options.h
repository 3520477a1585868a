#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "service/options.h"

namespace tokenmill {

enum class ClientCertificates : uint8_t { none, optional, required };

/// The files are PEM. Any setting at all asks for TLS, so that half of them never serve in the
/// clear.
struct TlsOptions {
  bool operator==(const TlsOptions&) const = default;

  std::optional<std::filesystem::path> certificate;
  std::optional<std::filesystem::path> key;
  std::optional<std::filesystem::path> authorities;  ///< Of clients' certificates.
  ClientCertificates client_certificates = ClientCertificates::none;
  std::optional<std::string> ciphers;
  bool refresh = false;  ///< Files that change are read again.
};

/// Times are in seconds.
struct HttpOptions {
  /// By default a route that takes a file has room for 25 MiB in base64.
  size_t body_limit(bool takes_file) const {
    return max_body_bytes.value_or(size_t{takes_file ? 40U : 16U} << 20);
  }

  std::string host = "127.0.0.1";
  int port = 8000;  ///< 0 picks a free one.
  int max_connections = 4096;
  std::optional<size_t> max_body_bytes;
  double idle_timeout = 75;    ///< Between requests. Longer than a proxy's usual 60.
  double client_timeout = 30;  ///< To send a request's head or body, or to take any of a reply.
  double sse_keep_alive = 5;   ///< A stream that is quiet for this long gets a comment.
  double drain_timeout = 30;   ///< How long requests may go on after SIGTERM.
  TlsOptions tls;
};

struct AccessOptions {
  std::vector<std::string> api_keys;    ///< None leaves the API open.
  std::vector<std::string> admin_keys;  ///< None turns the admin routes off.
  std::vector<std::string> allowed_origins;
  bool public_metrics = false;
};

struct RequestLogOptions {
  bool enabled = true;
  bool contents = false;
};

struct ServerOptions {
  ServiceOptions service;
  HttpOptions http;
  AccessOptions access;
  RequestLogOptions log;
};

}  // namespace tokenmill
