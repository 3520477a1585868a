#pragma once

#include <string_view>

#include "base/error.h"

namespace tokenmill::cuda {

[[noreturn]] inline void fail_without(std::string_view op) {
  fail("--device cuda has no {}; use --device cpu", op);
}

inline void require_op(bool has_it, std::string_view op, int asked) {
  if (has_it) return;
  fail("--device cuda has no {}, and the model needs {}; use --device cpu", op, asked);
}

}  // namespace tokenmill::cuda
