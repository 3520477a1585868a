#pragma once

#include "service/options.h"
#include "settings/sampling_flags.h"

namespace tokenmill {

/// The part of `serve`'s settings that applies without a socket: to `batch` and the libraries.
struct LocalSettings {
  void declare(Flags& flags);
  ServiceOptions service_options() const;

  ServedModel model;
  GenerationOptions generation;
  AdapterOptions adapters;
};

}  // namespace tokenmill
