#pragma once

#include <string>

#include "base/error.h"

namespace tokenmill {

/// A refusal or failure, as the client will see it.
struct ApiError : Error {
  struct Details {
    std::string param;
    std::string code;
    int retry_after = 0;  ///< Seconds, if worth trying again.
  };

  ApiError(int http_status, const std::string& message, Details more)
      : Error(message), status(http_status), details(std::move(more)) {}
  ApiError(int http_status, const std::string& message) : Error(message), status(http_status) {}

  /// OpenAI's name for this kind of error.
  const char* type() const;

  int status;
  Details details;
};

/// Throws a 400 about the request's field `param`.
[[noreturn]] void refuse_field(std::string_view param, std::string_view complaint);

/// The exception being handled: a UsageError is the client's fault, anything else the server's.
ApiError current_api_error();

}  // namespace tokenmill
