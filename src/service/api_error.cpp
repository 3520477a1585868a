#include "service/api_error.h"

#include "base/log.h"
#include "text/grammar/quota.h"

namespace tokenmill {

const char* ApiError::type() const {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

void refuse_field(std::string_view param, std::string_view complaint) {
  throw ApiError(400, fmt::format("'{}' {}", param, complaint), {.param = std::string(param)});
}

ApiError current_api_error() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const GrammarQuotaExceeded& error) {
    return {429, error.what(), {.code = "queue_full", .retry_after = 1}};
  } catch (const UsageError& error) {
    return {400, error.what()};
  } catch (const std::exception& error) {
    log_warning("a request failed: {}", error.what());
    return {500, error.what()};
  }
}

}  // namespace tokenmill
