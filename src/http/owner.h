#pragma once

#include "http/exchange.h"

namespace tokenmill {

/// For a server without admin keys. Throws a 403 unless it has no API keys either, and the request
/// is from this machine: not through a proxy, nor for a web page of another.
void require_owner(const HttpHead& head, bool has_api_keys);

}  // namespace tokenmill
