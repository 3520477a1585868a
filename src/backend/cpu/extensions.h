#pragma once

#include <optional>

#include "backend/cpu/instruction_sets.h"

namespace tokenmill::cpu {

/// `base` with the extension's products, unless they differ from the portable kernels' on a small
/// sample; that is logged.
std::optional<Kernels> checked_extension(const Kernels& base, const Extension& extension);

}  // namespace tokenmill::cpu
