#pragma once

#include <optional>
#include <string>
#include <vector>

#include "http/exchange.h"
#include "http/options.h"
#include "service/sha256.h"

namespace tokenmill {

/// Decides who may call what. It keeps only digests of the keys.
class Access {
 public:
  /// Throws UsageError for a key that no client could send.
  explicit Access(const AccessOptions& options);

  /// Throws a 403 if a browser sent the request for a page that is not allowed.
  void check_origin(const HttpHead& head) const;

  /// Notes the request's key in `call`, if the route needs one. Throws a 401 or a 403.
  void check_key(const HttpHead& head, Guard guard, Call& call) const;

 private:
  using Digest = Sha256;

  static std::vector<Digest> digests(const std::vector<std::string>& keys);

  std::vector<Digest> api_keys_;
  std::vector<Digest> admin_keys_;
  std::vector<std::string> origins_;
  bool public_metrics_;
};

}  // namespace tokenmill
