#include "backend/cpu/instruction_sets.h"

#include <cstdlib>
#include <string>

#include "base/error.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace tokenmill::cpu {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported = {&kPortableKernels};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("f16c")) {
    return supported;
  }
  supported.push_back(&kAvx2Kernels);
#ifndef TOKENMILL_WITHOUT_AVX_VNNI
  if (__builtin_cpu_supports("avxvnni")) supported.push_back(&kAvxVnniKernels);
#endif
#ifndef TOKENMILL_WITHOUT_AVX512_VNNI
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    supported.push_back(&kAvx512VnniKernels);
  }
#endif
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return supported;
  supported.push_back(&kNeonDotprodKernels);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) supported.push_back(&kNeonI8mmKernels);
#endif
  return supported;
}

const Kernels& chosen_kernels() {
  const std::vector<const Kernels*> supported = supported_kernels();
  const char* forced = std::getenv("TOKENMILL_ISA");
  if (forced == nullptr || *forced == 0) return *supported.back();
  std::string names;
  for (const Kernels* kernels : supported) {
    if (std::string_view(forced) == kernels->name) return *kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels->name);
  }
  fail<UsageError>("TOKENMILL_ISA is '{}', but this processor runs only: {}", forced, names);
}

}  // namespace tokenmill::cpu
