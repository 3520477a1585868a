// What each route does. A handler returns its answer or throws.
#pragma once

#include <atomic>
#include <memory>

#include "server/admission.h"
#include "server/answer.h"
#include "server/call.h"
#include "server/metrics.h"
#include "server/model_registry.h"

namespace tokenmill {

/// The state that routes share.
struct Services {
  explicit Services(ServerOptions server_options)
      : options(std::move(server_options)),
        admission(options.admission, static_cast<int>(options.access.api_keys.size())),
        models(options, metrics) {
    for (const CascadeOptions& cascade : options.cascades) {
      for (const char* outcome : kCascadeOutcomeNames)
        metrics.count_cascade(cascade.name, outcome, 0);
    }
  }

  const ServerOptions options;
  Metrics metrics;
  Admission admission;
  ModelRegistry models;
  std::atomic<bool> loaded = false;
};

/// `call` outlives the answer.
using RouteHandler = std::unique_ptr<Answer>(Services& services, Call& call);

// completion_routes.cpp
RouteHandler answer_completion, answer_chat;

// info_routes.cpp
RouteHandler answer_health, answer_ready, answer_metrics, answer_version;
RouteHandler answer_models, answer_model;
RouteHandler answer_tokenize, answer_detokenize, answer_tokenizer_info;

// admin_routes.cpp
RouteHandler answer_versions, answer_load, answer_rollback, answer_commit;

// page_routes.cpp
RouteHandler answer_page;

inline constexpr std::string_view kModelPathPrefix = "/v1/models/";
inline constexpr std::string_view kPagePathPrefix = "/page/";

}  // namespace tokenmill
