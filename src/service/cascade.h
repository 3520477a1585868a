#pragma once

#include <memory>

#include "service/service.h"

namespace tokenmill {

/// Answers with the small model if it is confident of every choice's opening, and otherwise with
/// the large one. Refuses what the large one would, so that no refusal depends on confidence.
StreamPtr<Event> start_cascade(Service& service, Call& call, const ModelRegistry::Cascade& cascade,
                               const CompletionRequest& request);

}  // namespace tokenmill
