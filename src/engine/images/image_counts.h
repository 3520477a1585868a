#pragma once

#include <cstdint>

namespace tokenmill {

/// The vision encoder's work so far.
struct ImageCounts {
  uint64_t encoded = 0;
  double encoder_seconds = 0;
};

}  // namespace tokenmill
