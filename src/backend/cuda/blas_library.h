#pragma once

namespace tokenmill::cuda {

/// A function of cuBLASLt. The library is opened at the first call, so that the program starts
/// without it.
void* find_blas_function(const char* name);

}  // namespace tokenmill::cuda
