#pragma once

#include <chrono>

namespace tokenmill {

using Instant = std::chrono::steady_clock::time_point;

inline Instant steady_now() {
  return std::chrono::steady_clock::now();
}

inline Instant seconds_after(Instant start, double seconds) {
  return start +
         std::chrono::duration_cast<Instant::duration>(std::chrono::duration<double>(seconds));
}

inline double seconds_between(Instant start, Instant end) {
  return std::chrono::duration<double>(end - start).count();
}

}  // namespace tokenmill
