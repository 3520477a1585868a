#pragma once

#include <optional>
#include <string>

#include "api/dialect.h"
#include "http/exchange.h"
#include "http/options.h"
#include "service/call.h"

namespace tokenmill {

/// A call that came over HTTP. It is logged when its connection and its worker have both let go.
struct HttpCall : Call {
  HttpCall(HttpHead request_head, Wake waker, RequestLogOptions log_options);
  HttpCall(const HttpCall&) = delete;
  HttpCall& operator=(const HttpCall&) = delete;
  ~HttpCall();

  /// Frees the body once it has been read, unless the log wants it.
  void drop_body();

  void write_log_entry(JsonWriter& json) const;

  const HttpHead head;
  ApiRequest request;
  RequestLogOptions log;
  bool logs_body;
  std::optional<FairBudget::Claim> body_memory;

  // The connection's.
  int status = 499;  ///< As nginx marks a client that left.
  std::optional<ApiError> error;
};

}  // namespace tokenmill
