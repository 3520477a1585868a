#pragma once

#include <sched.h>

#include <optional>

namespace tokenmill {

/// Confines the calling thread to some processors while it lives, or without any does nothing.
/// Threads that it starts meanwhile stay confined.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const std::optional<cpu_set_t>& processors)
      : is_bound_(processors && sched_getaffinity(0, sizeof(before_), &before_) == 0 &&
                  sched_setaffinity(0, sizeof(cpu_set_t), &*processors) == 0) {}
  ScopedAffinity(const ScopedAffinity&) = delete;
  ScopedAffinity& operator=(const ScopedAffinity&) = delete;

  ~ScopedAffinity() {
    if (is_bound_) sched_setaffinity(0, sizeof(before_), &before_);
  }

 private:
  cpu_set_t before_{};
  bool is_bound_;
};

}  // namespace tokenmill
