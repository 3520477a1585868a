#include "backend/cpu/isa/avx512.h"
#include "backend/cpu/kernels/table.h"

constinit const tokenmill::cpu::Kernels tokenmill::cpu::kAvx512VnniKernels =
    kernel_table("avx512-vnni");
