#pragma once

#include "http/options.h"

namespace tokenmill {

/// Listens, loads the models and serves until SIGTERM or SIGINT. Throws if the port cannot be had
/// or a model cannot be loaded.
void run_server(const ServerOptions& options);

}  // namespace tokenmill
