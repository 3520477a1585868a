#pragma once

#include <cstddef>
#include <span>

#include "scheduler/image_runs.h"

namespace tokenmill {

class Adapter;

/// The next link in a chain of SHA-256.
Digest chained(const Digest& before, std::span<const std::byte> more);

Digest digest_of(const Adapter& adapter);

}  // namespace tokenmill
