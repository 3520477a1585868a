#pragma once

#include <memory>

#include "service/prepared.h"

namespace tokenmill {

/// Turns what `prepared` submitted into events.
StreamPtr<Event> completion_events(Call& call, PreparedCompletion prepared,
                                   std::unique_ptr<Admission::Ticket> ticket,
                                   Generations generations);

/// Submits the request and returns its completion_events().
StreamPtr<Event> start_completion(Admission& admission, Call& call, PreparedCompletion prepared,
                                  std::unique_ptr<Admission::Ticket> ticket);

}  // namespace tokenmill
