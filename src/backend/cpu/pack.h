#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/arena.h"

namespace tokenmill::cpu {

/// The shape and type that a source packs to, without its data.
PackedMatrix packed_shape(const MatrixSource& source);

/// Rearranges matrices into panels, and lets go of their files' pages as it passes them.
std::vector<PackedMatrix> pack_matrices(std::span<const MatrixSource> sources,
                                        const Kernels& kernels, Arena& arena, ThreadPool& pool);

/// The weights of one output, as an embedding look-up needs them.
void unpack_output(const PackedMatrix& matrix, int output, float* values);

}  // namespace tokenmill::cpu
