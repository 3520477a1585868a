#pragma once

#include <vector>

#include "backend/cpu/kernels.h"

namespace tokenmill::cpu {

/// Instructions that serve only some products, and leave the rest to AVX-512 VNNI.
struct Extension {
  const char* name;
  ProductKernels (*product)(DType type);
  double bf16_error = 0;  ///< The relative error that its BF16 product has by design.
};

// Each is defined by its file under isa/, on the architectures that have it.
extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512VnniKernels;
extern const Extension kAvx512Bf16Kernels;
extern const Extension kAmxKernels;
extern const Kernels kNeonDotprodKernels;
extern const Kernels kNeonI8mmKernels;

/// What this processor can run, the default last.
std::vector<const Kernels*> supported_kernels();

/// The default, or the one that TOKENMILL_ISA names.
const Kernels& chosen_kernels();

}  // namespace tokenmill::cpu
