#include "backend/cpu/instruction_sets.h"

#include <cstdlib>
#include <string>

#include "backend/cpu/extensions.h"
#include "base/error.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tokenmill::cpu {

#if defined(__x86_64__) && !defined(TOKENMILL_WITHOUT_AVX512_VNNI)
namespace {

/// Linux kills a process that touches the tile registers without having asked for them.
bool may_use_tiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return __builtin_cpu_supports("amx-int8") && __builtin_cpu_supports("amx-bf16") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

template <const Extension& Added>
void add_extension(std::vector<const Kernels*>& supported) {
  static const std::optional<Kernels> kChecked = checked_extension(kAvx512VnniKernels, Added);
  if (kChecked) supported.push_back(&*kChecked);
}

}  // namespace
#endif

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
    if (__builtin_cpu_supports("avx512bf16")) add_extension<kAvx512Bf16Kernels>(supported);
    supported.push_back(&kAvx512VnniKernels);
    if (may_use_tiles()) add_extension<kAmxKernels>(supported);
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
