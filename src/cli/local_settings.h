#pragma once

#include "cli/sampling_flags.h"
#include "server/options.h"

namespace tokenmill {

/// The part of `serve`'s settings that applies without a socket: to `batch` and the libraries.
struct LocalSettings {
  void declare(Flags& flags);
  ServerOptions server_options() const;

  ServedModel model;
  SamplingOverrides overrides;
  bool model_defaults = true;
  bool special_tokens_in_messages = false;
};

}  // namespace tokenmill
